"""Settles values that can be read in two ways, such as 1,234 and 01/02/2024, by evidence, or refuses them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from tailorfed.data.phrases import shown
from tailorfed.data.read.files.cells import Cells
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

# These bits say which ways of writing the values show to be in use.
UNKNOWN = 0
FIRST = 1
SECOND = 2
BOTH = FIRST | SECOND


@dataclass(frozen=True)
class Readings:
    """A column's distinct texts read in both ways; NaN where a way gives nothing."""

    cells: Cells
    first: np.ndarray
    second: np.ndarray

    @property
    def readable(self) -> np.ndarray:
        return ~(np.isnan(self.first) & np.isnan(self.second))


@dataclass
class Evidence:
    """The ways of writing that a table's values show, for each file. The pieces of a table share one."""

    in_file: np.ndarray
    in_column: dict[str, np.ndarray] = field(default_factory=dict)
    assumed: int = UNKNOWN


@dataclass
class Convention:
    """The decimal mark or the date order of each file of a table.

    A value that could be either follows its column in its file, then the other columns of that file, then `usual`.
    """

    raw: RawTable
    option: str
    ways: tuple[str, str]
    question: str  # what is unclear about a value
    plain_form: str  # how to write values so that nothing is unclear
    given: str | None  # by the user, for this table
    usual: np.ndarray  # per file
    remarks: Remarks
    predicting: bool
    evidence: Evidence

    @property
    def found(self) -> str | None:
        """The way of the whole table, if it has one."""
        shown_ways = int(np.bitwise_or.reduce(self.evidence.in_file)) or self.evidence.assumed
        return self.given or (self.ways[shown_ways - 1] if shown_ways in (FIRST, SECOND) else None)

    def observe(self, name: str, readings: Readings) -> np.ndarray:
        """Records and returns the ways that this column shows in each file. Call it for all before settling any."""
        only = np.isnan(readings.second) * FIRST + np.isnan(readings.first) * SECOND
        per_row = readings.cells.per_row(np.where(only == BOTH, UNKNOWN, only), UNKNOWN)
        in_column = self.evidence.in_column.setdefault(name, np.zeros_like(self.evidence.in_file))
        for way in (FIRST, SECOND):
            in_column[self.raw.origin_of[per_row == way]] |= way
        self.evidence.in_file |= in_column
        return in_column

    def settle(self, name: str, readings: Readings) -> np.ndarray:
        """Returns the value of each row."""
        cells = readings.cells
        first = cells.per_row(readings.first, np.nan)
        second = cells.per_row(readings.second, np.nan)
        values = np.where(np.isnan(first), second, first)
        if self.given:
            chosen = first if self.given == self.ways[0] else second
            if len(misfits := np.flatnonzero(np.isnan(chosen) & ~np.isnan(values))):
                row = misfits[0]
                raise InputError(
                    f"{self.raw.where(row)}: {shown(cells.text_at(row))} in column {shown(name)} does not fit "
                    f"{self.option} {self.given!r}. Correct the value, or leave the option out."
                )
            return chosen
        in_column = self.observe(name, readings)
        unclear = np.flatnonzero((first != second) & ~np.isnan(first) & ~np.isnan(second))
        files = self.raw.origin_of[unclear]
        evidence = np.where(in_column != UNKNOWN, in_column, self.evidence.in_file)[files]
        no_evidence = (evidence == UNKNOWN) | ((evidence == BOTH) & (in_column[files] == UNKNOWN))
        way = np.where(no_evidence, self.usual[files], evidence)
        if len(unsettled := np.flatnonzero((way == UNKNOWN) | (way == BOTH))):
            place = unsettled[0]
            raise self._unclear(name, cells, unclear[place], mixed=way[place] == BOTH)
        values[unclear[way == SECOND]] = second[unclear[way == SECOND]]
        self.evidence.assumed |= int(np.bitwise_or.reduce(way, initial=UNKNOWN))
        self._say_assumed(name, cells, unclear[in_column[files] == UNKNOWN], values)
        return values

    def _unclear(self, name: str, cells: Cells, row: int, *, mixed: bool) -> InputError:
        if mixed:
            advice = f"The column has values written in both ways. Write them all {self.plain_form}."
        elif self.predicting:
            advice = f"Write the column {self.plain_form}."
        else:
            advice = f"Say which with {self.option} {self.ways[0]!r} or {self.option} {self.ways[1]!r}."
        value = shown(cells.text_at(row))
        return InputError(f"{self.raw.where(row)}: in {value} (column {shown(name)}), {self.question}. {advice}")

    def _say_assumed(self, name: str, cells: Cells, rows: np.ndarray, values: np.ndarray) -> None:
        if not len(rows) or self.option != "--decimal":
            return
        if note := assumed_mark_note(name, cells.text_at(rows[0]), values[rows[0]]):
            advice = "" if self.predicting else f" If that is wrong, give {self.option}."
            self.remarks.tally((self.option, name), 1, lambda count: note + advice)


def assumed_mark_note(name: str, text: str, value: float) -> str:
    """Returns a note on how an unclear number was read, or "" where that would surprise nobody.

    Notes are stored with a run, so it quotes no cell.
    """
    mark = "," if "," in text else "."
    written = re.sub(r"[^0-9]", "", text)
    if abs(value) == float(written):
        return f"In column {shown(name)}, a number like 1{mark}234 was read as 1234."
    return f"In column {shown(name)}, a number like 1,234 was read as 1.234." if mark == "," else ""
