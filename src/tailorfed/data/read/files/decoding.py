"""Decodes a file into lines of text. chardet finds the encoding."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from tailorfed.data import limits
from tailorfed.data.read.files.formats import BLOCK_BYTES, blocks_of
from tailorfed.data.read.files.raw import Request
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

UNDECODED = "\udcff"  # This stands for bytes that are no character. No decoder gives it.
_WITH_MARK = ("utf-8-sig", "utf-16", "utf-32")
# Spreadsheets save these in the West, China, Japan, Russia and Korea. With more, Western files are misread.
_CODE_PAGES = ("cp1252", "gb18030", "cp932", "cp1251", "cp949")
_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", *_WITH_MARK, *_CODE_PAGES)
_CELL = re.compile(rb"[^\n\r\t,;]+[\n\r\t,;]?")
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{2}|(?:[\x80-\x9f][\x40-\x7e]){2}")
_SAMPLED_CELLS = 2_000
_SAMPLED_BLOCKS = 16
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19]")
_INVISIBLE = "\x1b\ufeff\x00\x1a"
_COLOUR_OR_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\ufeff\x00\x1a]")


@dataclass(frozen=True)
class TextFile:
    """A file whose encoding is known."""

    name: str
    file: IO[bytes]
    encoding: str
    may_be_cut: bool

    def lines(self) -> Iterator[str]:
        """Yields the lines from the start, with plain line feeds. Only one such iterator may be in use at a time."""
        for number, block in self._blocks():
            if number == 1 and len(_CONTROL.findall(block)) > 2 + len(block) // 100:
                raise InputError(f"{self.name} is not a text table. Save it as CSV, xlsx or Parquet.")
            place = block.find(UNDECODED)
            if place >= 0 and not (self.may_be_cut and place == len(block) - 1):
                line = number + block.count("\n", 0, place)
                raise InputError(
                    f"{self.name}, line {line}, is not valid {self.encoding}. "
                    "Give the file's own --encoding, or save it as UTF-8."
                )
            if any(character in block for character in _INVISIBLE):
                block = _COLOUR_OR_INVISIBLE.sub("", block)
            yield from io.StringIO(block)

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Yields blocks of whole lines, each with the number of its first line."""
        codecs.register_error("tailorfed", lambda error: (UNDECODED, getattr(error, "end", 0)))
        self.file.seek(0)
        text = io.TextIOWrapper(self.file, self.encoding, errors="tailorfed")
        number = 1
        try:
            while block := text.read(BLOCK_BYTES):
                rest_of_line = text.readline(limits.MOST_UNPACKED_BYTES + 1)
                limits.check_unpacked(self.name, len(rest_of_line))
                yield number, block + rest_of_line
                number += block.count("\n") + 1
        except UnicodeError as error:  # UTF-16 and UTF-32 raise this where the byte-order mark is missing.
            raise InputError(f"{self.name} is not valid {self.encoding} ({error}). Give its own --encoding.") from None
        finally:
            if not self.file.closed:
                text.detach()  # Otherwise the wrapper would close the file.


def open_text(name: str, file: IO[bytes], request: Request, remarks: Remarks) -> TextFile:
    """Chooses between the encoding that was given and the one that is detected."""
    detected = _detect_encoding(file)
    given = request.encoding
    if given and request.predicting and _is_unicode(given):
        given = None
    if given and detected not in _WITH_MARK and not (request.predicting and _is_unicode(detected)):
        return TextFile(name, file, _known_encoding(given), request.streaming)
    if not _is_unicode(detected):
        messages = remarks.notes if detected == "cp1252" else remarks.warnings
        messages.append(
            f"{name} is not UTF-8, so it was read as {detected}. If its letters look wrong, give --encoding."
        )
    return TextFile(name, file, detected, request.streaming)


def _detect_encoding(file: IO[bytes]) -> str:
    sample = _sample(file)
    if sample is None:
        return "utf-8"
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS, empty_input_encoding="cp1252", compat_names=False)
    return codecs.lookup(found["encoding"] or "utf-8").name


def _sample(file: IO[bytes]) -> bytes | None:
    """Returns the bytes that show the encoding, or None for plain ASCII.

    A table is mostly digits and repetition, which would drown the evidence. Cells with a lone accent or sign are left
    out too: they are Western, but chardet takes `café` or `°C` for Russian.
    """
    cells: dict[bytes, None] = {}
    is_ascii = True
    sampled = 0
    for number, block in enumerate(blocks_of(file)):
        # UTF-16 and UTF-32 cannot be cut at commas. They have zero bytes in every line, and not just stray ones.
        if number == 0 and block.rstrip(b"\0").count(b"\0") > block.count(b"\n") // 2:
            return block
        if block.isascii():
            continue
        is_ascii = False
        block += file.readline(BLOCK_BYTES)
        if _OTHER_SCRIPT.search(block):
            cells |= dict.fromkeys(filter(_OTHER_SCRIPT.search, dict.fromkeys(_CELL.findall(block))))
            sampled += 1
        if len(cells) >= _SAMPLED_CELLS or sampled == _SAMPLED_BLOCKS:
            break
    return None if is_ascii else b"".join(list(cells)[:_SAMPLED_CELLS])


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")


def _known_encoding(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # Unlike `codecs.lookup`, this refuses codecs that give no text.
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Give one such as utf-8, cp1252, cp1251, shift_jis or gb18030."
        ) from None
    return encoding
