"""The types that the file readers share: what to look for, the cells of a file, and the table found in them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.names.spelling import name_key
from tailorfed.data.phrases import shown
from tailorfed.errors import InputError, MissingColumnError, did_you_mean

LINE = "line"  # --time may name this in a file that has no such column.


@dataclass(frozen=True)
class Request:
    """What is known about a source before it is opened.

    Attributes:
        wanted: Names that the header should have. They tell it from a title.
        layouts: Column names for a file without a header, the likeliest first.
        ignored: Columns that the files of a folder need not share.
        renames: New names for columns, by their names in the file.
        predicting: Only the `wanted` columns matter. The sheet, delimiter and encoding were remembered from the
            training file, and give way to what this file shows.
        nested: A folder may hold a folder of tables for each client.
        wants_lines: The line numbers become a column.
        may_lack: A column that some files of a folder lack is empty in their rows.
        streaming: The source may have any length, and its last line may be half written.
        is_growing: Rows are still being appended, so a last line without a line end is never whole.
    """

    wanted: tuple[str, ...] = ()
    layouts: tuple[tuple[str, ...], ...] = ()
    ignored: tuple[str, ...] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    predicting: bool = False
    nested: bool = False
    wants_lines: bool = False
    may_lack: bool = False
    streaming: bool = False
    is_growing: bool = False

    @cached_property
    def wanted_keys(self) -> frozenset[str]:
        return frozenset(map(name_key, (*self.wanted, *self.renames)))

    def matches(self, row: Iterable[str | None]) -> int:
        """Counts the wanted names in a row."""
        return len(self.wanted_keys & {name_key(cell) for cell in row if cell})

    def needs(self, column: str) -> bool:
        """Returns whether the column's values will be used."""
        if self.predicting:
            return name_key(column) in self.wanted_keys
        return name_key(column) not in map(name_key, self.ignored)


@dataclass(frozen=True)
class Origin:
    """The file or DataFrame that rows came from.

    Attributes:
        name: What messages call it.
        stem: The name of the client whose table it is, if the source is a folder.
        is_nested: It lies in its client's folder, which `stem` names.
        keys: Columns and their values, from folders named like `site=a`.
        units: The cells of its row of units, if it has one.
    """

    name: str
    stem: str = ""
    row_word: str = "line"
    delimiter: str | None = None
    is_nested: bool = False
    keys: tuple[tuple[str, str], ...] = ()
    units: tuple[str, ...] = ()


def check_names_differ(source: str, names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has two columns named {shown(twice[0])}. Give each column its own name.")


@dataclass(frozen=True)
class RawTable:
    """Named columns as the source has them, and where each row came from.

    Attributes:
        origin_of: For each row, its index in `origins`.
        lines: For each row, the line number or index label that the user sees.
        categorical: Columns of numbers that the source itself declares to be categories.
    """

    name: str
    columns: dict[str, pa.Array]
    origins: tuple[Origin, ...]
    origin_of: np.ndarray
    lines: np.ndarray
    is_folder: bool = False
    categorical: frozenset[str] = frozenset()

    @classmethod
    def of(cls, origin: Origin, names: Sequence[str], columns: Sequence[pa.Array], lines: np.ndarray) -> RawTable:
        check_names_differ(origin.name, names)
        named = dict(zip(names, columns, strict=True))
        return cls(origin.name, named, (origin,), np.zeros(len(lines), dtype=np.int64), lines)

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int | np.integer) -> str:
        """Names the file and the line of a row."""
        origin = self.origins[self.origin_of[row]]
        return f"{origin.name}, {origin.row_word} {self.lines[row]}"

    def keep(self, mask: np.ndarray) -> RawTable:
        """Returns the rows that the mask marks."""
        if mask.all():
            return self
        rows = pa.array(np.flatnonzero(mask))
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, origin_of=self.origin_of[mask], lines=self.lines[mask])

    def with_lines(self, request: Request) -> RawTable:
        """Adds the line numbers as a column, if the request wants them."""
        if not request.wants_lines or self.find(LINE) is not None:
            return self
        return replace(self, columns=self.columns | {LINE: pa.array(self.lines)})

    def with_keys(self, keys: Iterable[tuple[str, str]]) -> RawTable:
        """Adds a column for each of `Origin.keys` that the file itself lacks."""
        more = {name: pa.repeat(value, len(self)) for name, value in keys if self.find(name) is None}
        return replace(self, columns=self.columns | more)

    def renamed(self, request: Request) -> RawTable:
        """Applies the request's renames. A file to predict on may have the new names already."""
        new_names = {}
        for old, new in request.renames.items():
            if self.find(old) and not (request.predicting and self.find(new)):
                new_names[self.find(old)] = new
        if not new_names:
            return self
        columns = {new_names.get(name, name): column for name, column in self.columns.items()}
        if len(columns) < len(self.columns):
            raise InputError(f"--rename gives two columns of {self.name} one name. Give each its own.")
        categorical = frozenset(new_names.get(name, name) for name in self.categorical)
        return replace(self, columns=columns, categorical=categorical)

    @cached_property
    def _names_by_key(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.columns:
            key = name_key(name)
            found[key] = None if key in found else name
        return found

    def find(self, name: str) -> str | None:
        """Returns the column of that name, or the only one that differs from it just in case and spacing."""
        return name if name in self.columns else self._names_by_key.get(name_key(name))

    def require(self, name: str, option: str) -> str:
        """Finds the column that an option names, and raises `InputError` if there is none."""
        found = self.find(name)
        if found is None:
            message = f"{self.name} has no column {shown(name)} ({option}). {self.advice_on(name)}"
            raise MissingColumnError(message, name, option)
        return found

    def advice_on(self, name: str) -> str:
        """Suggests what to do about a column that is not there."""
        has_numbers = any(column.lstrip("-+").replace(".", "", 1).isdecimal() for column in self.columns)
        hint = " If the file has no header, name its columns with --names A,B,..." if has_numbers else ""
        return did_you_mean(name, self.columns) + hint


@dataclass(frozen=True)
class Grid:
    """The cells of a sheet, a text file or a piece of one, with its titles and header.

    Attributes:
        columns: Trimmed text, with "" where a row has no cell.
        widths: How many cells each line had. None for a sheet, where that says nothing.
        is_last: No further piece of the file follows.
    """

    origin: Origin
    columns: list[pa.Array]
    lines: np.ndarray
    widths: np.ndarray | None
    is_last: bool = True

    @classmethod
    def of(cls, origin: Origin, rows: pa.ListArray, lines: np.ndarray) -> Grid:
        """Turns rows of any lengths, as `text_rows` gives them, into columns."""
        offsets = rows.offsets.to_numpy()
        widths = np.diff(offsets)
        columns = []
        for place in range(widths.max(initial=0)):
            cells = rows.values.take(pa.array(offsets[:-1] + place, mask=widths <= place))
            columns.append(pc.utf8_trim_whitespace(cells).fill_null(""))
        return cls(origin, columns, lines, widths)

    def padded(self, width: int) -> Grid:
        """Adds empty columns until there are at least `width`."""
        empty = [pa.repeat("", len(self.lines)) for _ in range(len(self.columns), width)]
        return replace(self, columns=[*self.columns, *empty])

    def rows(self, places: np.ndarray) -> list[tuple[str, ...]]:
        taken = pa.array(places, pa.int64())
        return list(zip(*(column.take(taken).to_pylist() for column in self.columns), strict=True))

    def texts(self, column: int, places: np.ndarray) -> list[str]:
        return self.columns[column].take(pa.array(places, pa.int64())).to_pylist()

    def equals(self, column: int, text: str) -> np.ndarray:
        return pc.equal(self.columns[column], text).to_numpy(zero_copy_only=False)

    def starts_with(self, column: int, text: str) -> np.ndarray:
        return pc.starts_with(self.columns[column], text).to_numpy(zero_copy_only=False)


def text_rows(rows: Sequence[Sequence[str]]) -> pa.ListArray:
    """Packs rows of cells into one Arrow array, which takes far less memory than Python's strings."""
    return pa.array(rows, pa.list_(pa.string()))
