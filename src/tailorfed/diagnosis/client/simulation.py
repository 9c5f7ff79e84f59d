"""Deals loaded data out to clients in this process."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data.dataset import encode_standalone
from tailorfed.data.examples import Encoding, Examples
from tailorfed.data.owners import Owners
from tailorfed.data.phrases import counted
from tailorfed.diagnosis.client.client import Client
from tailorfed.diagnosis.client.inputs import Flattening
from tailorfed.diagnosis.messages import MOST_OUTPUTS
from tailorfed.errors import InputError
from tailorfed.tasks import REGRESSION

_FEWEST_ROWS = 10
_SHORTEST_STREAM = 50
_ENOUGH_IN_SHORT_STREAMS = 500
_MOST_ROWS = 60_000
_MOST_VALUES = 40_000_000
_MOST_CLIENTS = 5000
_MOST_TIMELINES = 1_000_000  # clients times inputs, of which the server keeps sums for each period
_NEVER_THINNED = 30  # rows of one client


def refuse_few_rows(examples: Examples) -> None:
    """Raises `InputError` if there are too few rows to judge."""
    if (rows := len(examples.target.values)) < _FEWEST_ROWS:
        raise InputError(
            f"There are only {counted(rows, 'row')} in {examples.origin}, too few to judge. "
            f"Give at least {_FEWEST_ROWS}."
        )


def make_clients(
    examples: Examples, owners: Owners, encoding: Encoding, flattening: Flattening, time_name: str | None
) -> tuple[dict[str, Client], list[str]]:
    """Returns the clients by name, and notes on what was done to their rows."""
    target = examples.target
    time = examples.time
    notes = []
    y = target.values
    if not target.task.has_classes:  # a diagnosis models any number by least squares
        y = encode_standalone(replace(target, task=REGRESSION), y)

    rng = np.random.default_rng(0)
    histories = owners.rows_by_client()
    if examples.people is not None:
        histories = [_one_row_each(rows, examples.people, rng) for rows in histories]
        notes.append(_say_of_people(examples, sum(map(len, histories))))
    if time is not None:
        _refuse_short([time[rows] for rows in histories], time_name, examples)
        if any((np.diff(time[rows]) < 0).any() for rows in histories):
            notes.append(f"The rows were not in the order of {time_name!r}, and were sorted by it.")
    # Rows without a time, or of one moment, are shuffled: files are often sorted by the label.
    histories = [rng.permutation(rows) for rows in histories]
    if time is not None:
        histories = [rows[np.argsort(time[rows], kind="stable")] for rows in histories]

    width = flattening.apply(encoding.take(np.arange(1))).shape[1]
    if not width:
        raise InputError(f"No column of {examples.origin} varies, so there are no inputs to compare. Add one.")
    if flattening.inputs and len(target.classes) > 2:
        width *= min(len(target.classes), MOST_OUTPUTS)  # each input is set against each class's errors
    room = _MOST_CLIENTS if time is None else int(np.clip(_MOST_TIMELINES // width, 50, _MOST_CLIENTS))
    chosen = np.sort(rng.permutation(len(histories))[:room])
    if room < len(histories):
        notes.append(f"Judged {room:,} of the {len(histories):,} clients, drawn at random. The others are in no group.")
    histories = [histories[at] for at in chosen]
    sizes = np.array([len(rows) for rows in histories])
    most = _largest_share(sizes, min(_MOST_ROWS, _MOST_VALUES // width))
    if most < sizes.max():
        how = "drawn at random" if time is None else "spread over its time"
        notes.append(f"Used at most {most:,} rows of each client, {how}.")
        histories = [_thinned(rows, most, rng) for rows in histories]
    order = np.concatenate(histories)
    cuts = np.cumsum([len(rows) for rows in histories])[:-1]
    pieces = np.array_split(order, -(-len(order) // 4096))
    x = np.split(np.concatenate([flattening.apply(encoding.take(rows)) for rows in pieces]), cuts)
    clients = [Client(x[at], y[rows], None if time is None else time[rows], at) for at, rows in enumerate(histories)]
    return {owners.names[at]: client for at, client in zip(chosen, clients, strict=True)}, notes


def _one_row_each(rows: np.ndarray, people: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws one row of each person. The tests take rows to be independent, which those of one person are not."""
    shuffled = rng.permutation(rows)
    return np.sort(shuffled[np.unique(people[shuffled], return_index=True)[1]])


def _say_of_people(examples: Examples, count: int) -> str:
    if examples.group_column is None:
        return "Copies of a row count once."
    if count < _FEWEST_ROWS:
        raise InputError(
            f"There are only {count} people (by {examples.group_column!r}) in {examples.origin}, too few to judge. "
            f"Give at least {_FEWEST_ROWS}, or count every row with --group none."
        )
    return f"Each of the {count:,} people counts with one row, drawn at random. --group none counts every row."


def _refuse_short(times: list[np.ndarray], name: str | None, examples: Examples) -> None:
    origin = examples.origin
    other_mend = " A person counts once, unless --group none." if examples.group_column else ""
    lengths = [len(time) for time in times if time.min() < time.max()]
    if not lengths:
        raise InputError(
            f"No client of {origin} has two different times in {name!r}, so nothing can change over time. "
            f"Name another column, or leave --time out.{other_mend}"
        )
    if max(lengths) < _SHORTEST_STREAM and sum(lengths) < _ENOUGH_IN_SHORT_STREAMS:
        raise InputError(
            f"The streams in {origin} are too short to judge: the longest has {counted(max(lengths), 'row')}. "
            f"That takes {_SHORTEST_STREAM} rows of one client, or {_ENOUGH_IN_SHORT_STREAMS} in all. "
            f"Add rows, or leave --time out.{other_mend}"
        )


def _largest_share(sizes: np.ndarray, budget: int) -> int:
    """Returns the most rows that a client may keep, so that all together stay within the budget."""
    ordered = np.sort(sizes)
    allowed = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(sizes), 0, -1)
    over = np.flatnonzero(ordered > allowed)
    return max(int(allowed[over[0]]), _NEVER_THINNED) if len(over) else int(ordered[-1])


def _thinned(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Draws one row from each stretch, at random: a fixed stride could fall in step with a daily cycle."""
    if len(rows) <= most:
        return rows
    bounds = np.arange(most + 1) * len(rows) // most
    return rows[rng.integers(bounds[:-1], bounds[1:])]
