"""A table whose columns have names but no meaning yet, and which knows where each row came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.read.parsing.spelling import name_key, shown
from tailorfed.errors import InputError, did_you_mean

LINE = "line"  # what --time may name in a file that has no such column


@dataclass(frozen=True)
class Request:
    """What is known of a file before it is opened."""

    wanted: tuple[str, ...] = ()  # names that the header should have; they tell it from a title
    layouts: tuple[tuple[str, ...], ...] = ()  # names for a file without a header, the likeliest first
    ignored: tuple[str, ...] = ()  # columns that the files of a folder need not share
    sheet: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    predicting: bool = False  # then only `wanted` matters, and the rest was remembered from another file
    nested: bool = False  # a folder may hold a folder of tables for each client
    wants_lines: bool = False  # as a column
    may_lack: bool = False  # a column that some files of a folder lack is empty there

    @cached_property
    def wanted_keys(self) -> frozenset[str]:
        return frozenset(map(name_key, self.wanted))

    def matches(self, row: Iterable[str | None]) -> int:
        """How many wanted names the row has."""
        return len(self.wanted_keys & {name_key(cell) for cell in row if cell})


@dataclass(frozen=True)
class Origin:
    name: str  # as messages show it
    stem: str = ""
    row_word: str = "line"
    delimiter: str | None = None
    is_nested: bool = False  # it lies in its client's folder, which `stem` names
    keys: tuple[tuple[str, str], ...] = ()  # columns and their values, from folders named like site=a
    units: tuple[str, ...] = ()  # the cells of its row of units, if it has one
    shift: int = 0  # from the lines of a piece to those of its file


def find_name(name: str, names: Collection[str]) -> str | None:
    """That name, or the only one that differs from it just in case and spacing."""
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def check_names_differ(source: str, names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has two columns named {shown(twice[0])}. Give each column its own name.")


@dataclass(frozen=True)
class RawTable:
    name: str
    columns: dict[str, pa.Array]
    origins: tuple[Origin, ...]
    origin_of: np.ndarray  # per row, its place in `origins`
    lines: np.ndarray  # per row, the line number or index label that the user sees
    is_folder: bool = False
    categorical: frozenset[str] = frozenset()  # numbers that the source itself declares to be categories

    @classmethod
    def of(cls, origin: Origin, names: Sequence[str], columns: Sequence[pa.Array], lines: np.ndarray) -> RawTable:
        check_names_differ(origin.name, names)
        named = dict(zip(names, columns, strict=True))
        return cls(origin.name, named, (origin,), np.zeros(len(lines), dtype=np.int64), lines)

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int | np.integer) -> str:
        origin = self.origins[self.origin_of[row]]
        return f"{origin.name}, {origin.row_word} {self.lines[row]}"

    def keep(self, mask: np.ndarray) -> RawTable:
        if mask.all():
            return self
        rows = pa.array(np.flatnonzero(mask))
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, origin_of=self.origin_of[mask], lines=self.lines[mask])

    def with_lines(self, request: Request) -> RawTable:
        if not request.wants_lines or self.find(LINE) is not None:
            return self
        return replace(self, columns=self.columns | {LINE: pa.array(self.lines)})

    def with_keys(self, keys: Iterable[tuple[str, str]]) -> RawTable:
        """With a column for each of `Origin.keys` that the file itself lacks."""
        more = {name: pa.repeat(value, len(self)) for name, value in keys if self.find(name) is None}
        return replace(self, columns=self.columns | more)

    @cached_property
    def _by_key(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.columns:
            key = name_key(name)
            found[key] = None if key in found else name
        return found

    def find(self, name: str) -> str | None:
        """The column of that name, or the only one that differs from it just in case and spacing."""
        return name if name in self.columns else self._by_key.get(name_key(name))

    def require(self, name: str, option: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.name} has no column {shown(name)} ({option}). {self.advice_on(name)}")
        return found

    def advice_on(self, name: str) -> str:
        numbers = sum(column.lstrip("-+").replace(".", "", 1).isdecimal() for column in self.columns)
        hint = " If the file has no header, name its columns with --names A,B,..." if numbers else ""
        return did_you_mean(name, self.columns) + hint


@dataclass(frozen=True)
class Grid:
    """Every cell of a text file or sheet, titles and header included. Cells are trimmed, and "" where absent."""

    origin: Origin
    columns: list[pa.Array]
    lines: np.ndarray
    widths: np.ndarray | None  # how many cells each line had; None for a sheet, where that says nothing
    start: int = 0  # in a later piece of a file, the lines before this one repeat the file's head
    is_cut: bool = False  # another piece follows

    def rows(self, places: np.ndarray) -> list[tuple[str, ...]]:
        taken = pa.array(places, pa.int64())
        return list(zip(*(column.take(taken).to_pylist() for column in self.columns), strict=True))

    def texts(self, column: int, places: np.ndarray) -> list[str]:
        return self.columns[column].take(pa.array(places, pa.int64())).to_pylist()

    def equals(self, column: int, text: str) -> np.ndarray:
        return pc.equal(self.columns[column], text).to_numpy(zero_copy_only=False)

    def starts_with(self, column: int, text: str) -> np.ndarray:
        return pc.starts_with(self.columns[column], text).to_numpy(zero_copy_only=False)


def text_columns(rows: Sequence[Sequence[str]], width: int) -> list[pa.Array]:
    padded = (row if len(row) == width else [*row, *[""] * (width - len(row))] for row in rows)
    columns = zip(*padded, strict=True) if rows else [()] * width
    return [pa.array(column, pa.string()) for column in columns]
