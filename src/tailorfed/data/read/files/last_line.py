"""A last line without a line end, which whoever writes the file may not have finished."""

from __future__ import annotations

import io
import statistics
from typing import IO

from tailorfed.data.read.files.decoding import plain, wide_codec
from tailorfed.data.read.files.delimited import split_lines
from tailorfed.data.read.files.raw import Request

_START_BYTES = 1 << 12
_TAIL_BYTES = 1 << 20
_LINES_ABOVE = 100


def unfinished_bytes(file: IO[bytes], request: Request, *, is_growing: bool) -> int:
    """How many at the file's end should wait. Unless the file is known to grow, a line that looks whole is whole."""
    file.seek(0)
    codec = wide_codec(file.read(_START_BYTES)) or "latin-1"  # in which any byte is a character
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - _TAIL_BYTES, 0) // 4 * 4)
    tail = file.read()
    if not (waiting := _bytes_after_lines(tail, codec)):
        return 0
    *above, last = plain(tail.decode(codec, errors="replace")).split("\n")
    above = [line for line in above if line.strip()][-_LINES_ABOVE:]
    return waiting if above and last.strip() and (is_growing or _looks_cut([*above, last], request)) else 0


def _bytes_after_lines(tail: bytes, codec: str) -> int:
    width = len("\n".encode(codec))
    ends = {"\n".encode(codec), "\r".encode(codec)}
    end = len(tail) // width * width
    while end and tail[end - width : end] not in ends:
        end -= width
    return len(tail) - end


def _looks_cut(lines: list[str], request: Request) -> bool:
    """It ends within a character or quotes, it lacks cells, or its last cell is the beginning of those above it."""
    *above, last = split_lines(lines, request)
    is_open = lines[-1].endswith("\ufffd") or lines[-1].count('"') % 2 > lines[-2].count('"') % 2
    if is_open or len(last) < statistics.median(map(len, above)):
        return True
    cell = last[-1]
    others = {row[-1] for row in above if len(row) == len(last)}
    if cell in others or not others:
        return False
    is_word = not any(map(str.isdigit, cell))  # 12 is no sign of a cut where others have 120
    return len(cell) < min(map(len, others)) or (is_word and any(other.startswith(cell) for other in others))
