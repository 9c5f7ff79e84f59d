"""The Kaplan-Meier curves in results.json. Each step of a curve is of several people's events."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.life_tables import RISK_EDGES, RISK_GROUPS, LifeTable, risk_group_sums, step_ends
from tailorfed.evaluate.people import person_numbers
from tailorfed.evaluate.results.stored import StoredModel
from tailorfed.tasks import survival_targets as targets
from tailorfed.tasks.follow_up import TimeGrid

MOST_CLIENTS = 7
_Z = 1.96
_LEAST_AT_RISK = 0.05  # of the rows. Beyond that, the survey's ranges are too wide for a curve


class CurvePoint(StoredModel):
    time: float
    survival: float
    interval: list[float] | None = None
    predicted: float | None = None  # the mean of the rows' predicted survival


class RiskGroup(StoredModel):
    """The test rows whose predicted hazard ratio lies in a range. None is an open end."""

    hazard_ratios: list[float | None]
    rows: int
    curve: list[CurvePoint]
    at_horizon: CurvePoint | None


class TimeToEvent(StoredModel):
    horizon: float
    everyone: list[CurvePoint]  # of all clients' training rows, from the survey
    clients: dict[str, list[CurvePoint]]  # of the training rows of those with most events
    risk_groups: dict[str, list[RiskGroup]]  # by method


def has_time_to_event(schema: Schema) -> bool:
    return schema.task.time_grid(schema) is not None


def fewest_rows(rows: Rows, people: int = FEWEST_PEOPLE) -> int:
    """Returns how many of these rows are surely of so many people."""
    return (people - 1) * int(np.bincount(person_numbers(rows)).max(initial=1)) + 1


def life_table_sums(federation: Federation, outputs: np.ndarray, min_people: int = 1) -> np.ndarray:
    """Returns the test rows' life tables by risk group. It is empty unless the target is a time to an event."""
    schema = federation.schema
    grid = schema.task.time_grid(schema)
    if grid is None:
        return np.zeros(0)
    y, _ = schema.task.split_weights(federation.test.y)
    return risk_group_sums(outputs, y, grid, fewest_rows(federation.test, min_people))


def describe_rows(federation: Federation, outputs: Mapping[str, np.ndarray]) -> TimeToEvent:
    """Describes rows that are at hand. `outputs` are each method's on the test rows."""
    schema = federation.schema
    sums = {name: life_table_sums(federation, of_method) for name, of_method in outputs.items()}
    described = describe_sums(schema, sums, fewest_rows(federation.test))
    grid = _grid_of(schema)
    train = federation.train
    y, _ = schema.task.split_weights(train.y)
    ends = step_ends(grid)
    fewest = fewest_rows(train)
    events = np.bincount(train.owners, y[:, targets.EVENT], len(federation.clients))
    for client in np.sort(np.argsort(-events, kind="stable")[:MOST_CLIENTS]).tolist():
        rows = y[train.of(client)]
        table = LifeTable.of(rows[:, targets.TIME].astype(np.float64), rows[:, targets.EVENT] > 0, ends, 0 * ends)
        if curve := _curve(table, grid, fewest):
            points = [CurvePoint(time=point.time, survival=point.survival) for point in curve]
            described.clients[federation.clients[client]] = points
    return described


def describe_sums(schema: Schema, sums: Mapping[str, np.ndarray], fewest: int = FEWEST_PEOPLE) -> TimeToEvent:
    """Describes the total of each method's `life_table_sums`."""
    grid = _grid_of(schema)
    times = schema.follow_up.events.edges[1:] if schema.follow_up else ()
    everyone = [
        CurvePoint(time=_short(time), survival=round(float(np.interp(time, grid.times, grid.survival)), 3))
        for time in times
        if np.interp(time, grid.times, grid.survival * grid.uncensored) >= _LEAST_AT_RISK
    ]
    groups = {name: _risk_groups(total, grid, fewest) for name, total in sums.items()}
    return TimeToEvent(horizon=grid.horizon, everyone=everyone, clients={}, risk_groups=groups)


def _grid_of(schema: Schema) -> TimeGrid:
    grid = schema.task.time_grid(schema)
    assert grid is not None
    return grid


def _risk_groups(sums: np.ndarray, grid: TimeGrid, fewest: int) -> list[RiskGroup]:
    """A group with too few events up to the horizon is joined with its neighbour."""
    vectors = sums.reshape(RISK_GROUPS, -1)
    tables = list(map(LifeTable.from_vector, vectors))
    early = np.array([table.events[step_ends(grid) <= 1].sum() for table in tables])
    limits = [None, *RISK_EDGES, None]
    filled = [number for number, table in enumerate(tables) if table.rows > 0]
    if not filled:
        return []
    ends = [end + 1 for end in _run_ends(early, fewest)[:-1]] + [filled[-1] + 1]
    groups = []
    for start, end in zip([filled[0], *ends], ends, strict=False):
        table = LifeTable.from_vector(vectors[start:end].sum(axis=0))
        if curve := _curve(table, grid, fewest):
            at_horizon = next((point for point in curve if point.time == grid.horizon), None)
            ratios = [limits[start], limits[end]]
            groups.append(RiskGroup(hazard_ratios=ratios, rows=int(table.rows), curve=curve, at_horizon=at_horizon))
    return groups


def _curve(table: LifeTable, grid: TimeGrid, fewest: int) -> list[CurvePoint]:
    """Returns the curve at times between which `fewest` events or more fall. The horizon is one, if it can be."""
    ends = step_ends(grid)
    horizon = int(np.searchsorted(ends, 1, side="right")) - 1
    shown = _run_ends(table.events, fewest)
    if early := _run_ends(table.events[: horizon + 1], fewest):
        late = _run_ends(table.events[horizon + 1 :], fewest)
        shown = [*early[:-1], horizon, *(horizon + 1 + step for step in late)]
    survival, variances = table.kaplan_meier()
    return [
        CurvePoint(
            time=_short(ends[step] * grid.horizon),
            survival=round(float(survival[step]), 3),
            interval=_interval(float(survival[step]), float(variances[step])),
            predicted=round(float(table.predicted[step] / table.rows), 3),
        )
        for step in shown
    ]


def _run_ends(counts: np.ndarray, fewest: int) -> list[int]:
    """Returns the last places of runs that each count `fewest` or more. What is left over is in no run."""
    ends = []
    waiting = 0.0
    for place, count in enumerate(counts.tolist()):
        waiting += count
        if waiting >= fewest:
            ends.append(place)
            waiting = 0
    return ends


def _interval(survival: float, variance: float) -> list[float] | None:
    """Returns the 95% interval on the log-log scale."""
    if not 0 < survival < 1:
        return None
    spread = min(_Z * variance**0.5 / -np.log(survival), 20)
    return [round(float(survival ** np.exp(sign * spread)), 3) for sign in (1, -1)]


def _short(time: float) -> float:
    return float(f"{time:.5g}")
