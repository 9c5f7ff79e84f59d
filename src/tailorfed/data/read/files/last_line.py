"""Holds back a stream's last line if whoever writes the file may not have finished it."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from tailorfed.data.read.files.decoding import UNDECODED
from tailorfed.data.read.files.raw import Request
from tailorfed.data.read.remarks import Remarks

_LINES_COMPARED = 100

SplitLine = Callable[[str], list[str]]


def without_unfinished_line(
    name: str, lines: Iterable[str], split: SplitLine, request: Request, remarks: Remarks
) -> Iterator[str]:
    """Yields the finished lines. Unless the file is known to grow, a line that looks whole counts as finished."""
    above: deque[str] = deque(maxlen=_LINES_COMPARED)
    for line in lines:
        if not line.endswith("\n") and _must_wait(line, above, split, request):
            remarks.notes.append(f"The last line of {name} may be half written, and waits until it has a line end.")
            return
        above.append(line)
        yield line


def _must_wait(line: str, above: Iterable[str], split: SplitLine, request: Request) -> bool:
    """Returns whether the line ends within a character or a quote, lacks cells, or ends in half of a usual cell."""
    if line.endswith(UNDECODED):
        return True
    filled = [other for other in above if other.strip()]
    if not filled or not line.strip():
        return False
    if request.is_growing or line.count('"') % 2 > filled[-1].count('"') % 2:
        return True
    rows = [split(other) for other in filled]
    row = split(line)
    if len(row) < statistics.median(map(len, rows)):
        return True
    cell = row[-1]
    others = {other[-1] for other in rows if len(other) == len(row)}
    if cell in others or not others:
        return False
    is_word = not any(map(str.isdigit, cell))  # The number 12 is no sign of a cut where others have 120.
    return len(cell) < min(map(len, others)) or (is_word and any(other.startswith(cell) for other in others))
