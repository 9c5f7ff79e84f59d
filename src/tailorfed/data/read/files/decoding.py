"""Bytes to text with plain line feeds."""

from __future__ import annotations

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from tailorfed.data.read.tables.table import Remarks
from tailorfed.errors import InputError

_MARKS = (  # UTF-32 first, as its mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# What spreadsheets save as CSV in the West, China, Japan, Russia and Korea. With more, Western files are misread.
_CODE_PAGES = ("cp1252", "gb18030", "cp932", "cp1251", "cp949")
_CELL_END = re.compile(rb"[\n\r\t,;]")
# A lone accent, sign or curly quote is Western, and chardet often takes it for another script.
_TELLING = re.compile(rb"[\x80-\xff]{2}|(?:[\x80-\x9f][\x40-\x7e]){2}")
_MOST_CELLS = 2_000
_SAMPLE = 4096
_BLOCK = 1 << 20


def decode(name: str, content: bytes, encoding: str | None, remarks: Remarks, *, prefer_utf8: bool = False) -> str:
    """`prefer_utf8` makes `encoding` a fallback, as it is when it was remembered from another file."""
    text = None
    if (prefer_utf8 or not encoding) and not wide_codec(content):
        with suppress(UnicodeDecodeError):  # most files are UTF-8, and need no second pass
            text = content.decode()
    if text is None:
        text = content.decode(find_codec(name, io.BytesIO(content), encoding, remarks, prefer_utf8=prefer_utf8))
    check_is_text(name, text)
    return plain(text)


def check_is_text(name: str, text: str) -> None:
    if len(_CONTROL.findall(text[:_SAMPLE])) > 2 + min(len(text), _SAMPLE) // 100:
        raise InputError(f"{name} is not a text table. Save it as CSV, xlsx or Parquet.")


def plain(text: str) -> str:
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    return text.replace("\ufeff", "").replace("\x00", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def find_codec(name: str, file: IO[bytes], encoding: str | None, remarks: Remarks, *, prefer_utf8: bool = False) -> str:
    """One that decodes the whole file."""
    start = next(_blocks(file), b"")
    if known := _marked(start) or (None if prefer_utf8 else encoding) or wide_codec(start):
        return _checked(name, file, known)
    if _invalid_line(file, "utf-8") is None:
        return "utf-8"
    if encoding and not encoding.lower().startswith("utf"):
        return _checked(name, file, encoding)
    sample = b" ".join(_telling_cells(file))
    likeliest = (_detect(sample + b"\n", _CODE_PAGES) if sample else None) or "cp1252"
    # Latin-1 is Windows-1252 with the five bytes that it leaves undefined.
    codec = next(codec for codec in (likeliest, "cp1252", "latin-1") if _invalid_line(file, codec) is None)
    said = f"{name} is not UTF-8, so it was read as {codec}. If its letters look wrong, give --encoding."
    (remarks.notes if likeliest == codec == "cp1252" else remarks.warnings).append(said)
    return codec


def _detect(sample: bytes, encodings: tuple[str, ...]) -> str | None:
    import chardet

    found = chardet.detect(sample, include_encodings=encodings, no_match_encoding=encodings[0], compat_names=False)
    return found["encoding"] and codecs.lookup(found["encoding"]).name


def _telling_cells(file: IO[bytes]) -> list[bytes]:
    """Each once. A table is mostly digits and repetition, which would drown the evidence."""
    cells: dict[bytes, None] = {}
    for block in _blocks(file):
        whole = block + file.readline(_BLOCK)
        if _TELLING.search(whole):
            cells |= dict.fromkeys(filter(_TELLING.search, _CELL_END.split(whole)))
        if len(cells) >= _MOST_CELLS:
            break
    return list(cells)[:_MOST_CELLS]


def wide_codec(start: bytes) -> str | None:
    """For any part of a file that starts so, if its characters take several bytes each."""
    codec = _marked(start)
    if codec not in ("utf-16", "utf-32"):
        found = _detect(start[:_SAMPLE], ("utf-8", "utf-16-le", "utf-16-be")) if b"\0" in start[:_SAMPLE] else None
        return None if found == "utf-8" else found
    return f"{codec}-{'be' if start.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else 'le'}"


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(_BLOCK), b"")


def _marked(start: bytes) -> str | None:
    return next((codec for mark, codec in _MARKS if start.startswith(mark)), None)


def _checked(name: str, file: IO[bytes], encoding: str) -> str:
    try:
        with suppress(UnicodeError):
            b"\n".decode(encoding)  # unlike looking it up, this refuses codecs that give no text
        line = _invalid_line(file, encoding)
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Give one such as utf-8, cp1252, cp1251, shift_jis or gb18030."
        ) from None
    if line is not None:
        raise InputError(
            f"{name}, line {line}, is not valid {encoding}. Give the file's own --encoding, or save it as UTF-8."
        )
    return encoding


def _invalid_line(file: IO[bytes], encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    for block in itertools.chain(_blocks(file), [b""]):
        try:
            decoder.decode(block, final=not block)
        except UnicodeError as error:
            return line + block.count(b"\n", 0, getattr(error, "start", 0))
        line += block.count(b"\n")
    return None
