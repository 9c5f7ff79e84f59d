"""Measures how the rows that share a value in one column resemble each other in the other columns.

A person has companions: columns such as sex or birth date that stay the same over the person's rows. A column that is
derived from the candidate, such as an age group, stays the same too. It is told apart by being alike for neighbouring
values, as the sexes of patients 17 and 18 are not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tailorfed.data.names import column_names
from tailorfed.data.owners import first_rows, sorted_by_group
from tailorfed.data.read.parsing.plain_column import PlainColumn

Pairs = tuple[np.ndarray, np.ndarray]  # of row numbers
_MOST_PAIRS = 1500
_SURPRISE = 14.0  # the negative logarithm of how likely it is that a companion agrees by chance
_FEWEST_PAIRS = 20
_WEEK = 7
_TALLEST = 220  # whole numbers up to this may be an age, a height or a weight
_YOUNGEST = 15  # so may fractions from here on, which prices seldom all are


@dataclass(frozen=True)
class Companion:
    """A column that stays the same within a candidate's groups."""

    column: PlainColumn
    weight: float  # 1 where it is constant or nearly so, and 0.5 where it only varies less
    follows_value: bool  # a value has the same companion at every client, as a product has its price

    @property
    def is_personal(self) -> bool:
        """Whether the column looks like a sex, a birth date, an age or a height."""
        column = self.column
        values = self.column.distinct
        if self.weight < 1:
            return False
        is_small_number = column.kind == "number" and len(values) > 4 and 10 < values[-1] < _TALLEST
        is_small_number &= column.is_whole or values[0] >= _YOUNGEST
        return len(values) == 2 or column.kind == "date" or is_small_number or self.is_named_trait

    @property
    def is_named_trait(self) -> bool:
        name = self.column.name
        return self.weight == 1 and (column_names.is_sex_or_age(name) or column_names.is_birth(name))


class Candidate:
    """A column that may name the person. Its groups are the rows of one client that share a value in it."""

    def __init__(self, column: PlainColumn, owners: np.ndarray, rows: np.ndarray) -> None:
        """Looks only at these `rows`."""
        self.column = column
        self.name = column.name
        self.hint = column_names.hint(column.name)
        self.rows = rows[~np.isnan(column.numbers[rows])]
        self._owners = owners[self.rows]
        self._values, self._distinct = pd.factorize(column.numbers[self.rows])
        self._groups = pd.factorize(self._owners * len(self._distinct) + self._values)[0]
        self._sizes = np.bincount(self._groups)
        self.groups = len(self._sizes)
        self.values = len(self._distinct)
        self.repeats = len(self.rows) - self.groups
        self.rows_each = len(self.rows) / max(self.groups, 1)

    @cached_property
    def _client_sizes(self) -> np.ndarray:
        return np.bincount(self._owners)

    @property
    def clients(self) -> int:
        return int(np.count_nonzero(self._client_sizes))

    @cached_property
    def groups_per_client(self) -> float:
        """The effective number of groups in a client: the inverse of the chance that two rows share one."""
        return float((self._client_sizes**2.0).sum() / (self._sizes**2.0).sum())

    @cached_property
    def common_values(self) -> float:
        """The effective number of values over all clients together."""
        return float(len(self.rows) ** 2 / (np.bincount(self._values) ** 2.0).sum())

    @cached_property
    def is_contiguous(self) -> bool:
        """Whether a group's rows mostly follow each other in the file."""
        groups = self._groups[np.argsort(self._owners, kind="stable")]
        return bool(np.count_nonzero(np.diff(groups) == 0) >= 0.8 * self.repeats)

    @property
    def stays_at_one_client(self) -> bool:
        return self.clients > 1 and self.groups < 1.1 * self.values

    @property
    def is_apart(self) -> bool:
        return self.is_contiguous and self.stays_at_one_client

    @property
    def has_uneven_groups(self) -> bool:
        return bool(self._sizes.std() > 0.3 * self.rows_each)

    @property
    def is_at_most_clients(self) -> bool:
        return self.groups >= max(1.5, 0.5 * self.clients) * self.values

    @cached_property
    def id_likeness(self) -> int:
        """2 for codes and serial numbers, 1 for words and for long numbers, and 0 for what looks like a measurement."""
        if self.column.kind == "category":
            texts = self.column.texts[:200]
            return 2 if np.mean([any(map(str.isdigit, text)) for text in texts]) >= 0.8 else 1
        if self.column.kind == "date" or not self.column.is_whole or self.hint == "measure":
            return 0
        firsts = first_rows(self._groups)
        firsts = firsts[np.argsort(self._owners[firsts], kind="stable")]
        rises = np.diff(self._distinct[self._values[firsts]])[np.diff(self._owners[firsts]) == 0] > 0
        if self.hint in ("person", "id") or (len(rises) >= 4 and rises.mean() >= 0.9) or self._counts_up():
            return 2
        are_round = np.mean(self._distinct % 10 == 0) > 0.4  # as amounts often are
        return int(self._distinct.min() >= 1000 and not are_round)

    def _counts_up(self) -> bool:
        """Returns whether the values count up from a round number without gaps, as IDs do and ages do not."""
        values = np.sort(self._distinct)
        if values[0] % 100 > 1 and values[0] < 1000:
            return False
        firsts = first_rows(self._groups)
        ends = pd.Series(self._distinct[self._values[firsts]]).groupby(self._owners[firsts]).agg(["min", "max"])
        is_dense_within = self.groups >= 0.7 * (ends["max"] - ends["min"] + 1).sum()
        return bool(is_dense_within or (self.groups < 1.5 * self.values and np.mean(np.diff(values) == 1) >= 0.7))

    def lies_within(self, other: Candidate) -> bool:
        """Returns whether nearly every group is part of one of the other's groups."""
        first, second = (other.column.numbers[rows] for rows in self._same)
        return bool(np.mean(first == second) >= 0.95)

    def companion(self, column: PlainColumn) -> Companion | None:
        pairs, same = _disagreement(column, self._same)
        by_chance = _disagreement(column, self._unrelated)[1]
        if by_chance < 0.1 or not pairs:
            return None
        is_constant = same <= 0.1 * by_chance and -pairs * np.log(1 - min(by_chance, 0.98)) >= _SURPRISE
        if not is_constant and (column.kind == "category" or pairs < _FEWEST_PAIRS):
            return None
        far = _distance(column, self._unrelated)
        near = _distance(column, self._same) / max(min(far, 1.5 * _distance(column, self._neighbours(1))), 1e-9)
        if (near > 0.5 and not is_constant) or self._is_derived(column, far):
            return None
        follows_value = len(self._elsewhere[0]) > 0 and _distance(column, self._elsewhere) <= 0.5 * far
        return Companion(column, 1.0 if is_constant or near <= 0.15 else 0.5, follows_value)

    def fixes(self, column: PlainColumn) -> bool:
        """Returns whether the column never changes within a group, and not by chance."""
        return _disagreement(column, self._same)[1] == 0 and self.companion(column) is not None

    def is_counted_by(self, columns: Sequence[PlainColumn]) -> bool:
        """Returns whether some column, such as the number of the visit, repeats between groups but never within one."""
        for column in columns:
            pairs, same = _disagreement(column, self._same)
            if same == 1 and pairs * (1 - _disagreement(column, self._unrelated)[1]) >= _SURPRISE:
                return True
        return False

    def _is_derived(self, column: PlainColumn, far: float) -> bool:
        """Returns whether the column is a smooth or stepwise function of the candidate, its weekday, or another name
        for it.
        """
        if _distance(column, self._neighbours(1)) < 0.3 * far:
            return True
        if self.values > 2 * _WEEK and _distance(column, self._neighbours(_WEEK)) < 0.1 * far:
            return True
        values = column.numbers[self._by_value]
        steps = np.diff(values[~np.isnan(values)])
        if column.kind == "category":  # each word holds for one stretch of values
            return bool(np.count_nonzero(steps) < len(np.unique(values[~np.isnan(values)])))
        return bool((steps >= 0).all() or (steps <= 0).all())

    @cached_property
    def _same(self) -> Pairs:
        """Pairs of rows from one group."""
        random = np.random.default_rng(0)
        order = sorted_by_group(self._groups, np.argsort(random.random(len(self.rows))))
        places = random.permutation(np.flatnonzero(np.diff(self._groups[order]) == 0))[:_MOST_PAIRS]
        return self.rows[order[places]], self.rows[order[places + 1]]

    @cached_property
    def _unrelated(self) -> Pairs:
        """Pairs of rows from different groups of one client."""
        first = np.resize(np.searchsorted(self.rows, self._same[0]), _MOST_PAIRS)
        sizes = self._client_sizes
        client = self._owners[first]
        places = (np.cumsum(sizes) - sizes)[client] + np.random.default_rng(1).integers(sizes[client])
        second = np.argsort(self._owners, kind="stable")[places]
        differ = self._groups[first] != self._groups[second]
        return self.rows[first[differ]], self.rows[second[differ]]

    @cached_property
    def _elsewhere(self) -> Pairs:
        """Pairs of rows that have the same value at different clients."""
        firsts = first_rows(self._groups)
        origins = first_rows(self._values)[self._values[firsts]]
        later = np.flatnonzero(firsts != origins)[:_MOST_PAIRS]
        return self.rows[firsts[later]], self.rows[origins[later]]

    @cached_property
    def _by_value(self) -> np.ndarray:
        """One row for each value, in the order of the values."""
        texts = self.column.texts
        keys = np.array(texts, dtype=object)[self._distinct.astype(np.int64)] if texts else self._distinct
        return self.rows[first_rows(self._values)[np.argsort(keys)]]

    def _neighbours(self, apart: int) -> Pairs:
        step = 1 + self.values // _MOST_PAIRS
        return self._by_value[:-apart:step], self._by_value[apart::step]


def _known(column: PlainColumn, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    first = column.numbers[pairs[0]]
    second = column.numbers[pairs[1]]
    known = ~(np.isnan(first) | np.isnan(second))
    return first[known], second[known]


def _disagreement(column: PlainColumn, pairs: Pairs) -> tuple[int, float]:
    """Returns how many pairs have both values, and the share of them that differ."""
    first, second = _known(column, pairs)
    return len(first), float(np.mean(first != second)) if len(first) else 0.0


def _distance(column: PlainColumn, pairs: Pairs) -> float:
    if column.kind == "category":
        return _disagreement(column, pairs)[1]
    first, second = _known(column, pairs)
    return float(np.abs(column.ranks(first) - column.ranks(second)).mean()) if len(first) else 0.0
