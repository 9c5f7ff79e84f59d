"""The table of the sites' characteristics: each column's mean and spread, or its counts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tailorfed.data.federation import Federation, Rows
from tailorfed.data.owners import positions_within
from tailorfed.data.schema import Schema
from tailorfed.evaluate.evidence.cells import in_withheld_cell, people_of, without_strays
from tailorfed.evaluate.evidence.variables import Variable, input_variables, outcome_values
from tailorfed.evaluate.people import people_in_groups
from tailorfed.evaluate.results.evidence import Characteristics, ColumnSummary, SiteSummary
from tailorfed.evaluate.tallies import MOST_ROWS

MOST_SITES = 200
_FAR = 10.0  # standard deviations from everyone's mean
_MOMENTS = 3  # rows, and the sums of the standardized values and of their squares


@dataclass(frozen=True)
class _Everyone:
    """The rows of all three splits, in `count` groups. The last group holds the clients that are not listed."""

    kept: np.ndarray  # the numbers of the rows that are described at all
    groups: np.ndarray
    count: int
    people: np.ndarray
    fewest: int


def describe_sites(federation: Federation, fewest: int) -> Characteristics | None:
    """Returns the table with a column for each of the largest clients, or None if there are too few people."""
    listed, sums = _sums_by_site(federation, fewest)
    overall = site_summary(sums[-1], federation.schema)
    if overall is None:
        return None
    sites = {federation.clients[client]: site_summary(sums[at], federation.schema) for at, client in enumerate(listed)}
    return Characteristics.model_validate({"all": overall, "sites": sites if len(federation.clients) > 1 else {}})


def characteristic_sums(federation: Federation, fewest: int) -> np.ndarray:
    """Returns the sums of all clients together, which add up across sites."""
    return _sums_by_site(federation, fewest)[1][-1]


def sums_size(schema: Schema) -> int:
    return 2 + sum(map(_size, _variables(schema)))


def site_summary(sums: np.ndarray, schema: Schema) -> SiteSummary | None:
    """Returns what `characteristic_sums`, or a total of them, says. It is None without rows or columns."""
    rows, people = np.rint(sums[:2]).clip(0, MOST_ROWS).astype(int).tolist()
    variables = _variables(schema)
    if rows <= 0 or not variables:
        return None
    parts = np.split(sums[2:], np.cumsum([_size(variable) for variable in variables])[:-1])
    columns = {variable.name: _column_summary(variable, part) for variable, part in zip(variables, parts, strict=True)}
    return SiteSummary(rows=rows, people=people, columns=columns)


def _variables(schema: Schema) -> list[Variable]:
    outcomes = outcome_values(schema, schema.task.blank_targets(0))
    return [*(variable for variable, _ in outcomes), *input_variables(schema)]


def _size(variable: Variable) -> int:
    return 2 * len(variable.cells) + _MOMENTS


def _column_summary(variable: Variable, sums: np.ndarray) -> ColumnSummary:
    counts, marks = np.rint(sums[:-_MOMENTS]).clip(0, MOST_ROWS).astype(int).reshape(2, -1).tolist()
    cells = [cell for cell in zip(variable.cells, counts, marks, strict=True) if cell[0]]
    summary = ColumnSummary(
        is_number=not variable.levels,
        counts={name: count for name, count, mark in cells if count or mark},
        withheld=[name for name, _, mark in cells if mark],
    )
    rows, total, squares = sums[-_MOMENTS:].tolist()
    if round(rows) > 0:
        variance = max(squares - total**2 / rows, 0) / max(rows - 1, 1)
        decimals = 3 - math.floor(math.log10(variable.scale))
        summary.mean = round(variable.center + variable.scale * total / rows, decimals)
        summary.std = round(variable.scale * math.sqrt(variance), decimals)
    return summary


def _sums_by_site(federation: Federation, fewest: int) -> tuple[list[int], np.ndarray]:
    """Returns the listed clients, and a line of sums for each of them, one for the others, and one for all."""
    parts = [rows for rows in (federation.train, federation.val, federation.test) if len(rows)]
    owners = np.concatenate([rows.owners for rows in parts])
    people = _people(federation, parts, owners)
    sizes = people_in_groups(people, owners, len(federation.clients))
    largest = np.argsort(-sizes, kind="stable")[:MOST_SITES]
    listed = np.sort(largest[sizes[largest] >= fewest])
    group_of = np.full(len(sizes), len(listed))
    group_of[listed] = np.arange(len(listed))
    count = len(listed) + 1
    groups = group_of[owners]
    group_people = np.bincount(group_of, sizes, count)
    kept = np.flatnonzero(group_people[groups] >= fewest)
    everyone = _Everyone(kept, groups[kept], count, people[kept], fewest)

    totals = np.column_stack([np.bincount(everyone.groups, minlength=count), group_people * (group_people >= fewest)])
    blocks = [np.vstack([totals, totals.sum(axis=0)])]
    for variable, values in _values(federation.schema, parts):
        blocks += [_counts(variable, values[kept], everyone), _moments(variable, values[kept], everyone)]
    sums = np.hstack(blocks)
    return listed.tolist(), np.pad(sums, [(0, 0), (0, sums_size(federation.schema) - sums.shape[1])])


def _people(federation: Federation, parts: list[Rows], owners: np.ndarray) -> np.ndarray:
    """Returns each row's person, who may have rows in several splits."""
    named = [rows.people for rows in parts if rows.people is not None]
    order = np.argsort(owners, kind="stable")
    offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=len(federation.clients)))])
    joined = Rows(owners, owners, offsets, np.concatenate(named)[order] if named else None)
    people = np.empty(len(owners), np.int64)
    people[order] = people_of(federation, joined)
    return people


def _values(schema: Schema, parts: list[Rows]) -> Iterator[tuple[Variable, np.ndarray]]:
    yield from outcome_values(schema, np.concatenate([rows.y for rows in parts]))
    sources = [rows.source for rows in parts if rows.source is not None]
    if len(sources) == len(parts):
        for variable in input_variables(schema):
            yield variable, np.concatenate([variable.values(source) for source in sources])


def _counts(variable: Variable, values: np.ndarray, everyone: _Everyone) -> np.ndarray:
    """Returns each cell's rows, and then a 1 for each cell that leaves rows out."""
    stray = np.isin(variable.cells, variable.unflagged)
    cells = without_strays(
        variable.cell_of(values), stray, everyone.people, everyone.fewest, everyone.groups, everyone.count
    )
    width = len(variable.cells)
    is_withheld = in_withheld_cell(cells, everyone.people, everyone.fewest, everyone.groups, everyone.count)
    is_lost = _exposed_by_the_total(cells, is_withheld, everyone)
    if is_lost.any():  # the total matters more than one further site's cells
        is_withheld |= _covering_rows(cells, is_withheld, np.unique(cells[is_lost]), everyone)
        is_lost = _exposed_by_the_total(cells, is_withheld, everyone)

    def table(groups: np.ndarray, count: int, hidden: np.ndarray) -> np.ndarray:
        rows = np.bincount((groups * 2 + hidden) * width + cells, minlength=count * 2 * width).reshape(count, 2, width)
        return np.hstack([rows[:, 0], rows[:, 1] > 0])

    overall = table(np.zeros_like(cells), 1, is_lost)
    return np.vstack([table(everyone.groups, everyone.count, is_withheld), overall])


def _exposed_by_the_total(cells: np.ndarray, is_withheld: np.ndarray, everyone: _Everyone) -> np.ndarray:
    """All less the sites gives the withheld rows together. Returns those that must be withheld even together."""
    is_exposed = is_withheld.copy()
    is_exposed[is_withheld] = in_withheld_cell(cells[is_withheld], everyone.people[is_withheld], everyone.fewest)
    return is_exposed


def _covering_rows(cells: np.ndarray, is_withheld: np.ndarray, exposed: np.ndarray, everyone: _Everyone) -> np.ndarray:
    """Returns the rows in the `exposed` cells of the smallest site that shows all of those, if there is one."""
    shown = np.array(
        [np.bincount(everyone.groups[(cells == cell) & ~is_withheld], minlength=everyone.count) for cell in exposed]
    )
    able = np.flatnonzero(shown.all(axis=0))
    if len(able) == 0:
        return np.zeros(len(cells), bool)
    return (everyone.groups == able[shown[:, able].sum(axis=0).argmin()]) & np.isin(cells, exposed)


def _moments(variable: Variable, values: np.ndarray, everyone: _Everyone) -> np.ndarray:
    if variable.levels:
        return np.zeros((everyone.count + 1, _MOMENTS))
    values = _without_outliers((values - variable.center) / variable.scale, everyone)
    by_site = _moments_by_group(values, everyone.groups, everyone.count, everyone.people, everyone.fewest)
    rest = by_site[everyone.groups, 0] == 0
    of_rest = _moments_by_group(values[rest], np.zeros(rest.sum(), np.int64), 1, everyone.people[rest], everyone.fewest)
    return np.vstack([by_site, by_site.sum(axis=0) + of_rest])


def _without_outliers(values: np.ndarray, everyone: _Everyone) -> np.ndarray:
    """Draws in the far values of a site's few most extreme people, since its mean and spread would give those away."""
    limits = np.full(everyone.count, _FAR)
    far = np.flatnonzero(np.abs(values) > _FAR)
    far = far[np.argsort(-np.abs(values[far]), kind="stable")]
    farthest = far[np.sort(np.unique(everyone.people[far], return_index=True)[1])]  # of each person
    last = farthest[positions_within(everyone.groups[farthest]) == everyone.fewest - 1]
    limits[everyone.groups[last]] = np.abs(values[last])
    return values.clip(-limits[everyone.groups], limits[everyone.groups])


def _moments_by_group(
    values: np.ndarray, groups: np.ndarray, count: int, people: np.ndarray, fewest: int
) -> np.ndarray:
    """Returns zeros for a group in which few people have a value, or few depart from its lowest or highest."""

    def are_few(rows: np.ndarray) -> np.ndarray:
        sizes = people_in_groups(people[rows], groups[rows], count)
        return (sizes > 0) & (sizes < fewest)

    is_known = np.isfinite(values)
    is_withheld = are_few(is_known)
    for extreme in (np.fmin, np.fmax):
        ends = np.full(count, np.nan)
        extreme.at(ends, groups, values)
        is_withheld |= are_few(is_known & (values != ends[groups]))
    sums = np.column_stack(
        [np.bincount(groups[is_known], values[is_known] ** power, count) for power in range(_MOMENTS)]
    ).astype(np.float64)
    # The rows would tell how many lack a value. Where those are few, they count as the others are.
    rows = np.bincount(groups, minlength=count)
    sums *= np.where(are_few(~is_known), rows / np.maximum(sums[:, 0], 1), 1)[:, None]
    return np.where(is_withheld[:, None], 0, sums)
