"""Bytes to text with plain line feeds."""

from __future__ import annotations

import codecs
import re

from tailorfed.data.tables.table import Remarks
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
_ANOTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")  # Western text has its accents one or two at a time
_SAMPLE = 4096


def decode(name: str, content: bytes, encoding: str | None, remarks: Remarks, *, prefer_utf8: bool = False) -> str:
    """`prefer_utf8` makes `encoding` a fallback, as it is when it was remembered from another file."""
    text = _decode(name, content, encoding, remarks, prefer_utf8)
    if len(_CONTROL.findall(text[:_SAMPLE])) > 2 + min(len(text), _SAMPLE) // 100:
        raise InputError(f"{name} is not a text table. Save it as CSV, xlsx or Parquet.")
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    return text.replace("\ufeff", "").replace("\x00", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _decode(name: str, content: bytes, encoding: str | None, remarks: Remarks, prefer_utf8: bool) -> str:
    marked = next((codec for mark, codec in _MARKS if content.startswith(mark)), None)
    if known := marked or (None if prefer_utf8 else encoding) or _unmarked_utf16(content):
        return _decode_as(name, content, known)
    try:
        return content.decode()
    except UnicodeDecodeError:
        if encoding and not encoding.lower().startswith("utf"):
            return _decode_as(name, content, encoding)
    said = f"{name} is not UTF-8, so it was read as Windows-1252. If its letters look wrong, give --encoding."
    (remarks.warnings if _ANOTHER_SCRIPT.search(content) else remarks.notes).append(said)
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError:
        return content.decode("latin-1")


def _unmarked_utf16(content: bytes) -> str | None:
    sample = content[:_SAMPLE]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) < len(sample) / 4 or min(even, odd) > len(sample) / 20:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _decode_as(name: str, content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Give one such as utf-8, cp1252, cp1251, shift_jis or gb18030."
        ) from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line}, is not valid {encoding}. Give the file's own --encoding, or save it as UTF-8."
        ) from None
