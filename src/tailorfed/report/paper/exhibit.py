"""A table, or a figure with the table of its numbers, and the files that they are saved as."""

from __future__ import annotations

import base64
import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tailorfed.evaluate.results.evidence import Estimate
from tailorfed.report.spreadsheets import is_formula
from tailorfed.report.wording import MISSING, visible

Cell = str | int | float | None
_MEDIA_TYPES = {"svg": "image/svg+xml", "csv": "text/csv"}


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def csv(self) -> str:
        text = io.StringIO()
        text.write("\ufeff")  # without it, Excel reads the file in a local encoding
        csv.writer(text, lineterminator="\n").writerows(map(_in_csv, row) for row in (self.headings, *self.rows))
        return text.getvalue()


def _in_csv(cell: Cell) -> Cell:
    if isinstance(cell, float):
        return f"{cell:.6g}"
    if isinstance(cell, str):
        return f"'{visible(cell)}" if is_formula(cell) else visible(cell)
    return cell


@dataclass(frozen=True)
class Exhibit:
    """The page shows its `svg` or its `shown` table. `name` is that of its files."""

    name: str
    title: str
    caption: str
    numbers: Table
    svg: str | None = None
    shown: Table | None = None
    is_wide: bool = True

    def files(self) -> dict[str, str]:
        """Returns each file's text, by its suffix."""
        return {**({"svg": self.svg} if self.svg else {}), "csv": self.numbers.csv()}

    def links(self) -> dict[str, str]:
        """Returns each file as an address that holds it."""
        return {
            suffix: f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(text.encode()).decode()}"
            for suffix, text in self.files().items()
        }


def estimate_of(value: float | None, interval: list[float] | None) -> Estimate | None:
    return None if value is None else Estimate(value=value, interval=interval)


def with_interval(estimate: Estimate | None, write: Callable[[float], str]) -> str:
    """Writes an estimate as in "0.98 (0.91 to 1.05)"."""
    if estimate is None:
        return MISSING
    if estimate.interval is None:
        return write(estimate.value)
    low, high = estimate.interval
    return f"{write(estimate.value)} ({write(low)} to {write(high)})"


def in_cells(estimate: Estimate | None) -> list[Cell]:
    """Returns the value, and the low and high ends of its interval."""
    if estimate is None:
        return [None] * 3
    return [estimate.value, *estimate.interval] if estimate.interval else [estimate.value, None, None]


def headings_of(name: str) -> list[str]:
    """Returns the headings for `in_cells`."""
    return [name, f"{name}_low", f"{name}_high"]
