"""Finds the rows of one person where no column names people, and copies of a record that were changed a little.

They form many small groups that stand apart from each other, and a group's rows share their target. A model that has
learned one of them knows the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tailorfed.data.names import column_names
from tailorfed.data.owners import first_rows, number_in_order
from tailorfed.data.read.parsing.plain_column import PlainColumn

_SEARCHED_ROWS = 2000
_PROBES = 128
_MOST_COLUMNS = 48
_PAIRED_COLUMNS = 12
_MANY_VALUES = 12
_FEWEST_GROUPS = 20
_FEWEST_PER_CLIENT = 8
_GROUPS_PER_CLASS = 3
_FEW_ROWS = 5  # of one group
_MOST_ROWS_EACH = 40
_MOST_ROWS_FOR_DISTANCES = 20_000
_LEAST_REPEATS = 0.2  # the share of rows that are not the first of their group
_BEYOND_CHANCE = 4  # times as many pairs of rows are alike as where the columns are shuffled
_GAP = 1.4  # times as far to the next row outside a group as to the last within
_SURE = 3.5  # standard errors
_MOST_ELSEWHERE = 0.3  # the share of groups that other clients have too, as they have products


@dataclass(frozen=True)
class Lookalikes:
    """Groups of rows that are alike."""

    groups: np.ndarray  # a number for each row, from 0 without gaps
    columns: tuple[str, ...]  # in which a group's rows are alike


@dataclass(frozen=True)
class _Likeness:
    """Rows are alike if they lie within `radius` of each other in these columns."""

    places: np.ndarray
    weights: np.ndarray
    radius: float

    def wider(self) -> _Likeness:
        return replace(self, radius=1.25 * self.radius)

    def points(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.places] * self.weights

    def groups(self, x: np.ndarray, owners: np.ndarray) -> np.ndarray:
        equal = _joint(owners, *x[:, self.places].T)
        if not self.radius:
            return equal
        firsts = first_rows(equal)
        points = _apart(self.points(x[firsts]), owners[firsts])
        _, near = KDTree(points).query(points, k=_MOST_ROWS_EACH, distance_upper_bound=self.radius)
        rows, turns = np.nonzero(near < len(points))
        links = coo_array((np.ones(len(rows)), (rows, near[rows, turns])), shape=(len(points), len(points)))
        return _joint(connected_components(links, directed=False)[1][equal])


def find_lookalikes(
    columns: Sequence[PlainColumn], target: PlainColumn, owners: np.ndarray, copies: np.ndarray | None
) -> Lookalikes | None:
    """Returns the groups of rows that are alike, or None if there are none.

    `copies` numbers the rows that are exactly equal. Those are no evidence, so only one of each is searched.
    """
    varied = [column for column in columns if len(column.distinct) > 1]
    varied = sorted(varied, key=lambda column: -len(column.distinct))[:_MOST_COLUMNS]
    rows = np.arange(len(owners)) if copies is None else first_rows(number_in_order(owners, copies))
    rows = _of_some_clients(rows, owners)
    if len(varied) < 2 or len(varied[0].distinct) < _MANY_VALUES or len(rows) < 1.5 * _FEWEST_GROUPS:
        return None
    x = _ranks(varied, rows)
    is_fine = np.array([len(column.distinct) >= _MANY_VALUES for column in varied])
    is_measured = is_fine & np.array([column.kind != "category" for column in varied])
    tried = chain(_equal_in_some(x, owners[rows], is_fine), _near_in_most(x, owners[rows], is_measured))
    found = next((likeness for likeness in tried if _holds(likeness, x, owners[rows], target, rows)), None)
    if found is None:
        return None
    # Joining two people costs a little precision, but dividing one flatters the score.
    groups = found.wider().groups(_ranks(varied, np.arange(len(owners))), owners)
    names = {varied[place].name for place in found.places[found.weights >= 0.5]}
    has_traits = any(map(column_names.is_sex_or_age, names))
    if not has_traits and any(_names_things(column, groups, owners) for column in varied if column.name in names):
        return None
    return Lookalikes(groups, tuple(column.name for column in columns if column.name in names))


def _of_some_clients(rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Samples whole clients, because a sample of rows would break up the groups."""
    enough = np.searchsorted(np.cumsum(np.bincount(owners[rows])), _SEARCHED_ROWS)
    return rows[owners[rows] <= enough]


def _ranks(columns: Sequence[PlainColumn], rows: np.ndarray) -> np.ndarray:
    """Returns the rows' ranks in each column, from 0 to 1. A rank does not depend on which rows are asked for."""
    return np.column_stack([_rank(column, rows) for column in columns])


def _rank(column: PlainColumn, rows: np.ndarray) -> np.ndarray:
    """Returns the mean rank of each row's value among all rows, as a share. A missing value has 0."""
    known = np.sort(column.numbers[~np.isnan(column.numbers)])
    values = column.numbers[rows]
    ranks = (np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right") + 1) / 2
    return np.where(np.isnan(values), 0.0, ranks / max(len(known), 1))


def _joint(*columns: np.ndarray) -> np.ndarray:
    """Numbers the distinct combinations of values, like `number_in_order` but without sorting."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        more, values = pd.factorize(column)
        codes = pd.factorize(codes * len(values) + more)[0]
    return codes


def _apart(points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Adds an axis on which the rows of other clients are far away."""
    return np.column_stack([points, owners * (1.0 + points.shape[1])])


def _pairs(groups: np.ndarray) -> float:
    sizes = np.bincount(groups).astype(np.float64)
    return float((sizes * (sizes - 1)).sum() / 2)


def _equal_in_some(x: np.ndarray, owners: np.ndarray, is_fine: np.ndarray) -> Iterator[_Likeness]:
    """Yields pairs of columns that agree together more often than by chance, with others that then agree too."""
    codes = [_joint(owners, column) for column in x.T]
    repeating = [place for place, code in enumerate(codes) if code.max() + 1 <= (1 - _LEAST_REPEATS) * len(x)]
    pairs = {place: _pairs(codes[place]) for place in repeating}
    possible = _pairs(owners)
    excess = {
        (one, other): _pairs(_joint(codes[one], codes[other])) * possible / (pairs[one] * pairs[other])
        for one, other in combinations(repeating[:_PAIRED_COLUMNS], 2)
        if is_fine[one]
    }
    for start in sorted((pair for pair in excess if excess[pair] >= 1.5), key=lambda pair: -excess[pair])[:3]:
        places = list(start)
        groups = _joint(*(codes[place] for place in start))
        for place in (place for place in repeating if place not in start):
            finer = _joint(groups, codes[place])
            by_chance = pairs[place] / possible
            if _pairs(finer) >= (0.6 + 0.4 * by_chance) * _pairs(groups):
                places = [*places, place]
                groups = finer
        yield _Likeness(np.array(places), np.ones(len(places)), 0.0)


def _near_in_most(x: np.ndarray, owners: np.ndarray, is_measured: np.ndarray) -> Iterator[_Likeness]:
    """Yields distances that weight a column by how little a row's nearest neighbours differ in it."""
    places = np.flatnonzero(is_measured)
    if len(places) < 3 or len(x) > _MOST_ROWS_FOR_DISTANCES:
        return
    weights = np.ones(len(places))
    probes = np.random.default_rng(0).permutation(len(x))[:_PROBES]
    for _ in range(3):
        points = _apart(x[:, places] * weights, owners)
        distances, near = KDTree(points).query(points[probes], k=min(_MOST_ROWS_EACH, len(x) // 4) + 1)
        distances = distances[:, 1:].clip(1e-4, np.linalg.norm(weights) / 2)
        steps = distances[:, 1:] / distances[:, :-1]
        last = steps.argmax(axis=1)
        is_apart = steps.max(axis=1) >= _GAP
        if is_apart.mean() >= 2 * _LEAST_REPEATS:
            inside, outside = (distances[np.arange(len(probes)), last + step][is_apart] for step in (0, 1))
            radius = float(np.sqrt(np.median(inside) * np.median(outside)))
            yield from (_Likeness(places, weights, share * radius) for share in (1, 0.75, 0.55))
        usual = np.median(np.abs(x[probes] - x[near[:, 1]])[:, places], axis=0) + 0.01
        weights = usual.min() / usual


def _holds(likeness: _Likeness, x: np.ndarray, owners: np.ndarray, target: PlainColumn, rows: np.ndarray) -> bool:
    groups = likeness.groups(x, owners)
    sizes = np.bincount(groups)
    firsts = first_rows(groups)
    classes = len(target.distinct) if target.kind == "category" else 0
    fewest = len(np.unique(owners)) * max(_FEWEST_PER_CLIENT, _GROUPS_PER_CLASS * classes * (classes > 2))
    if len(sizes) < max(fewest, _FEWEST_GROUPS) or len(sizes) > (1 - _LEAST_REPEATS) * len(x):
        return False
    if np.mean(sizes[groups] > _MOST_ROWS_EACH) > 0.1:
        return False
    if likeness.radius:  # rows along a line are near each other too, but a wider radius joins ever more of them
        joined = len(sizes) - 1 - likeness.wider().groups(x, owners).max()
        if joined > 0.12 * min(len(sizes), len(x) - len(sizes)):
            return False
    shuffled = np.random.default_rng(0).permuted(x, axis=0)
    if _pairs(groups) < _BEYOND_CHANCE * _pairs(likeness.groups(shuffled, owners)):
        return False
    points = likeness.points(x[firsts])
    anywhere, _ = KDTree(points).query(points, k=2)
    if np.mean(anywhere[:, 1] <= likeness.radius) > _MOST_ELSEWHERE:
        return False
    points = _apart(points, owners[firsts])
    neighbours = KDTree(points).query(points, k=2)[1][:, 1]
    return _share_the_target(target, rows, groups, firsts[neighbours])


def _share_the_target(target: PlainColumn, rows: np.ndarray, groups: np.ndarray, neighbours: np.ndarray) -> bool:
    """Returns whether a group's rows share the target much more than they do with the nearest other group.

    `neighbours` has a row of that other group for each group.
    """
    y = target.numbers[rows] if target.kind == "category" else _rank(target, rows)
    firsts = first_rows(groups)
    lasts = len(groups) - 1 - first_rows(groups[::-1])
    is_several = firsts != lasts

    def distance(others: np.ndarray) -> np.ndarray:
        apart = np.abs(y[firsts] - y[others])[is_several]
        return np.minimum(apart, 1)

    within = distance(lasts)
    between = distance(neighbours)
    gain = between - within
    is_sure = gain.mean() * np.sqrt(len(gain)) > _SURE * gain.std()
    return bool(is_sure and within.mean() <= 0.7 * between.mean())


def _names_things(column: PlainColumn, groups: np.ndarray, owners: np.ndarray) -> bool:
    """Returns whether the groups are the values of a predictor, such as a product with its price and weight."""
    codes = _joint(owners, np.nan_to_num(column.numbers, nan=-1))
    may_predict = column_names.hint(column.name) == "thing" or len(codes) > _FEW_ROWS * (codes.max() + 1)
    return bool(column.is_whole and may_predict and codes.max() >= 0.95 * _joint(codes, groups).max())
