"""What a client tells of its training rows, so that all can share one encoder. Nothing here sees the target.

A simulation follows the same rules as a real team, whose members send these summaries to each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tailorfed.data.owners import positions_within
from tailorfed.data.tables import limits
from tailorfed.data.tables.encoder import days_since_1970
from tailorfed.data.tables.groups import Groups, bins_of
from tailorfed.data.tables.spelling import category_key, count_words, name_words
from tailorfed.data.tables.table import Kind, Table

FEWEST_SUMMED = 5  # rows behind a mean, unless the client has fewer
FEW_CATEGORIES = 10
MOST_NAMES = 1_000  # of one client's column
LONGEST_NAME = 200
ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "rowid", "rownames", "rownum", "unnamed", "idx", "mrn"})
_PERSON_WORDS = frozenset({"name", "surname", "firstname", "lastname", "email", "phone", "address", "patient"})
_PROSE_WORDS = 2.5  # a value's mean number of words, from which a column may be free text


@dataclass(frozen=True)
class Tallies:
    """Counts within clients. All but `missing` are of the rows that have a value, and all but `variety` add up."""

    rows: int = 0
    missing: int = 0
    clients: int = 0
    repeats: int = 0  # rows whose number an earlier row of their client has
    rises: int = 0  # rows whose value is above that of their client's row before
    fractions: int = 0  # numbers that are not whole; dates with a time of day
    words: int = 0
    withheld: int = 0  # distinct texts that their client does not name
    variety: int = 0  # the most distinct texts that one client has


def no_groups() -> Groups:
    return Groups.of(np.zeros(0, dtype=np.int64))


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: Kind
    tallies: Tallies
    groups: Groups = field(default_factory=no_groups)  # named categories, or bins with enough rows to hide each
    loose: Groups = field(default_factory=no_groups)  # the other rows' bins, with counts alone
    rest: Groups = field(default_factory=no_groups)  # the moments of each client's loose rows together

    @property
    def distinct(self) -> int:
        """About how many texts there are. Where few are withheld, they are likely ones that others name."""
        named, tallies = len(set(self.groups.key)), self.tallies
        return max(tallies.variety, named + tallies.withheld * (4 * tallies.withheld > tallies.rows))


@dataclass(frozen=True)
class Summary:
    """Of one client, or of several side by side; no group mixes clients."""

    rows: int
    columns: tuple[ColumnSummary, ...]


def is_prose(words: np.ndarray | int, distinct: np.ndarray | int, rows: np.ndarray | int) -> np.ndarray:
    return (words >= _PROSE_WORDS * rows) & (distinct > np.clip(rows / 3, 5, max(5, limits.MOST_CATEGORIES)))


def as_numbers(column: pd.Series) -> np.ndarray | None:
    """float64, with dates as days. None for words."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return days_since_1970(column)
    return column.to_numpy(dtype=np.float64) if pd.api.types.is_numeric_dtype(column) else None


def as_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the categories, and these in order. The first is "", for missing."""
    spelling_of, spellings = pd.factorize(column)
    key_of, keys = pd.factorize(np.array([*(category_key(str(text)) for text in spellings), ""], object), sort=True)
    return key_of[spelling_of], keys


def summarize(table: Table, train_rows: Sequence[np.ndarray]) -> Summary:
    """Summarize each client's rows on their own. All are done in one pass, as there may be very many."""
    client = np.repeat(np.arange(len(train_rows)), [len(rows) for rows in train_rows])
    places = np.concatenate([np.zeros(0), *train_rows]).astype(np.int64)
    places = np.sort(client * len(table.target) + places) % len(table.target)  # each client's rows in file order

    columns = []
    for name, column in table.features.items():
        name, numbers = str(name), as_numbers(column)
        if numbers is None:
            columns.append(_of_words(name, table.forced.get(name), column.iloc[places], client))
        else:
            columns.append(_of_numbers(name, "date" if column.dtype.kind == "M" else "number", numbers[places], client))
    return Summary(len(places), tuple(columns))


def _of_numbers(name: str, kind: Kind, values: np.ndarray, client: np.ndarray) -> ColumnSummary:
    present = ~np.isnan(values)
    values, client = values[present], client[present]
    tallies = Tallies(
        rows=len(values),
        missing=len(present) - len(values),
        clients=len(pd.unique(client)),
        repeats=len(values) - len(pd.unique(client * len(values) + pd.factorize(values)[0])),
        rises=int(((np.diff(values) > 0) & (np.diff(client) == 0)).sum()),
        fractions=int((values != np.floor(values)).sum()),
    )
    bins = bins_of(values)
    group = pd.factorize(client * len(values) + pd.factorize(bins)[0])[0]
    loose = _loose_rows(group, client)
    return ColumnSummary(
        name,
        kind,
        tallies,
        groups=Groups.of(bins[~loose], x_mean=values[~loose]).pool(group[~loose]),
        loose=Groups.of(bins[loose]).pool(group[loose]),
        rest=Groups.of(np.zeros_like(bins[loose]), x_mean=values[loose]).pool(client[loose]),
    )


def _loose_rows(group: np.ndarray, client: np.ndarray) -> np.ndarray:
    """The rows of groups so small that a mean would show their values."""
    size = np.bincount(group)[group]
    loose = size < FEWEST_SUMMED
    loose_of_client = np.bincount(client, loose)[client]
    # Where they are too few even together, rows of the client's largest group join them.
    rows = np.flatnonzero(~loose & (loose_of_client > 0) & (loose_of_client < FEWEST_SUMMED))
    rank = positions_within(client[rows], np.lexsort((group[rows], -size[rows], client[rows])))
    largest = np.zeros(client.max(initial=0) + 1, dtype=np.int64)
    largest[client[rows[rank == 0]]] = size[rows[rank == 0]]
    joining = np.where(largest < 2 * FEWEST_SUMMED, largest, FEWEST_SUMMED)
    loose[rows[rank < joining[client[rows]]]] = True
    return loose


def _of_words(name: str, forced: Kind | None, column: pd.Series, client: np.ndarray) -> ColumnSummary:
    codes, keys = as_categories(column)
    spelling_of, spellings = pd.factorize(column)
    words = np.array([*(count_words(str(text)) for text in spellings), 0])[spelling_of]
    present, clients = codes > 0, int(client.max(initial=-1)) + 1
    pairs, counts = np.unique(client[present] * len(keys) + codes[present], return_counts=True)
    owner, code = np.divmod(pairs, len(keys))
    distinct, sizes = np.bincount(owner, minlength=clients), np.bincount(client[present], minlength=clients)

    if forced is None:
        secret = is_prose(np.bincount(client, words, clients), distinct, sizes) | _identifies(name, distinct, sizes)
        named = (counts > 1) & ~secret[owner]
    else:
        named = ((counts > 1) | (distinct[owner] <= FEW_CATEGORIES)) & (forced != "text")
    named &= np.array([len(key) <= LONGEST_NAME for key in keys])[code]
    named &= positions_within(owner, np.lexsort((-counts, owner))) < MOST_NAMES
    tallies = Tallies(
        rows=int(present.sum()),
        missing=int((~present).sum()),
        clients=int((sizes > 0).sum()),
        words=int(words[present].sum()),
        withheld=int((~named).sum()),
        variety=int(distinct.max(initial=0)),
    )
    groups = Groups.of(keys[code[named]], counts[named])
    return ColumnSummary(name, "text" if forced == "text" else "category", tallies, groups)


def _identifies(name: str, distinct: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each client, whether the column's texts seem to stand for single rows or people."""
    words = name_words(name) or [name]
    named_so = words[0] in ID_WORDS or words[-1] in ID_WORDS | _PERSON_WORDS
    return distinct > (np.maximum(3, rows / 10) if named_so else np.maximum(FEW_CATEGORIES, 0.8 * rows))
