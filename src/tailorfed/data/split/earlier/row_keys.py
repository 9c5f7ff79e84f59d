"""Recognizes the rows of an earlier file in today's, from hashes of their cells."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import name_key
from tailorfed.data.owners import number_in_order, positions_within
from tailorfed.data.split.shares import mixed, text_keys

Cells = Mapping[str, np.ndarray]  # by column: a uint64 for each row
NOWHERE = -1
PARSED = "parsed"  # the view of a table's inputs and targets
_MOST_BANDS = 8  # of columns. A row is still recognized if it has changed in only one of them
_FEWEST_BANDS = 4


@dataclass(frozen=True)
class RowIdentity:
    """What tells a file's rows apart.

    Attributes:
        views: Several readings of the same rows, by name. The cells as they are written stay the same when the task
            changes, and the parsed values stay the same when the file is saved in another way.
        people: A hash of each row's ID, if a column names the person.
    """

    views: Mapping[str, Cells]
    people: np.ndarray | None = None


@dataclass(frozen=True)
class RowKeys:
    """One view of a file's rows as it is stored. It has no hash of a single cell, which would be easy to guess."""

    columns: tuple[str, ...]
    keys: np.ndarray  # [1 + bands, rows]: of the whole row, and then of the row without each band

    @classmethod
    def of(cls, cells: Cells, columns: Sequence[str] | None = None) -> RowKeys:
        """Returns the keys over these `columns`, or over all. A column that the cells lack adds nothing."""
        columns = sorted(cells) if columns is None else columns
        bands = min(len(columns), _MOST_BANDS) if len(columns) >= _FEWEST_BANDS else 0
        sums = np.zeros((1 + bands, len(next(iter(cells.values())))), np.uint64)
        for place, (name, salt) in enumerate(zip(columns, text_keys(columns), strict=True)):
            if name in cells:
                of_column = mixed(cells[name] + salt)
                sums += of_column
                if bands:
                    sums[1 + place % bands] -= of_column
        return cls(tuple(columns), mixed(sums))

    def can_match(self, cells: Cells) -> bool:
        """Returns whether the cells have enough of these columns for any row to be recognized."""
        lacking = {place % _MOST_BANDS for place, name in enumerate(self.columns) if name not in cells}
        return len(lacking) <= (len(self.keys) > 1)


def table_cells(columns: Mapping[str, pd.Series]) -> Cells:
    """Returns a hash of each cell. Numbers count by their value, and texts regardless of case and outer spaces."""
    return {name_key(name): _column_keys(column) for name, column in columns.items()}


def _column_keys(column: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    values = pd.Series(np.asarray(distinct))
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan) + 0.0  # -0 is 0
    keys = numbers.view(np.uint64).copy()
    is_text = np.isnan(numbers)
    keys[is_text] = text_keys(str(text).strip().casefold() for text in values[is_text])
    return np.append(keys, text_keys([""]))[codes]


def content_cells(contents: Iterable[bytes]) -> Cells:
    """Returns one column, with a hash of each row's bytes."""
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return {"content": np.frombuffer(digests, dtype="<u8")}


def recognize(
    identity: RowIdentity, earlier: Mapping[str, RowKeys], ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's place in the earlier file, or `NOWHERE`, and whether the row is unchanged.

    A row that resembles one that is still there counts as new. A changed row that could be any of several earlier
    ones is taken for the one with the lowest rank.
    """
    pairs = [
        (RowKeys.of(identity.views[name], stored.columns).keys, stored.keys)
        for name, stored in earlier.items()
        if name in identity.views
    ]
    places = np.full(len(next(iter(next(iter(identity.views.values())).values()))), NOWHERE)
    for now, then in pairs:
        _pair_up(places, now[0], then[0])
    is_unchanged = places != NOWHERE
    for now, then in pairs:
        for band in range(1, len(then)):
            rows = np.flatnonzero(places == NOWHERE)
            free = np.setdiff1d(np.arange(len(ranks)), places)
            free = free[np.argsort(ranks[free], kind="stable")]
            keys, firsts = np.unique(then[band, free], return_index=True)
            rows = rows[np.isin(now[band, rows], keys)]
            places[rows] = free[firsts[np.searchsorted(keys, now[band, rows])]]
    return places, is_unchanged


def _pair_up(places: np.ndarray, now: np.ndarray, then: np.ndarray) -> None:
    """Matches the rows that are still free on both sides. Rows with one key are paired in their order."""
    rows = np.flatnonzero(places == NOWHERE)
    free = np.setdiff1d(np.arange(len(then)), places)
    if len(rows) and len(free):
        _, mine, theirs = np.intersect1d(_numbered(now[rows]), _numbered(then[free]), return_indices=True)
        places[rows[mine]] = free[theirs]


def _numbered(keys: np.ndarray) -> np.ndarray:
    return keys + mixed(positions_within(number_in_order(keys)).astype(np.uint64))
