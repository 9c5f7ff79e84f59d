"""Refuses, or warns of, columns that give the target away or hide missing values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.names.spelling import name_key
from tailorfed.data.outcomes.columns import OUTCOME, outcomes_among
from tailorfed.data.phrases import counted, first_at, listed, shown
from tailorfed.data.read.checks.follow_up_times import follow_up_problem
from tailorfed.data.read.checks.leaks import certain_leaks, possible_leak
from tailorfed.data.read.checks.placeholders import find_placeholders
from tailorfed.data.read.table import Table
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION, REGRESSION

_MOST_ROWS = 20_000  # that are searched for leaks
_MOST_ALIKE = 5  # warnings of one kind


def refuse_suspects(table: Table, accepted: Collection[str] = (), *, where: Callable[[int], str] | None = None) -> None:
    """Stops at columns that give the target away for certain or hold a placeholder, and names them all at once.

    Args:
        accepted: The columns that the user wants as they are, or "all".
        where: Says where a row of the table is in its file.
    """
    keys = set(map(name_key, accepted))
    if "all" in keys:
        return
    numbers = {str(name): column.to_numpy() for name, column in table.features.items() if column.dtype.kind == "f"}
    dates = (str(name) for name, column in table.features.items() if column.dtype.kind == "M")
    numbers |= {name: table.features[name].to_numpy().astype("datetime64[D]") for name in dates}
    outcomes = outcomes_among(table.beside)
    numbers |= {outcome.name: outcome.numbers for outcome in outcomes if outcome.numbers is not None}
    if not outcomes and (target := _target_as_numbers(table)) is not None:
        numbers[table.target_name] = target
    placeholders = {name: find_placeholders(values) for name, values in numbers.items() if name_key(name) not in keys}
    placeholders = {name: found for name, found in placeholders.items() if found}
    leaks = {
        name: f"the target {shown(one.target_name)} away: {evidence}"
        for one, rows in _each_target(table, np.arange(len(table.target)))
        for name, evidence in certain_leaks(one, rows).items()
        if name_key(name) not in keys
    }
    placeholders = {name: found for name, found in placeholders.items() if name not in leaks}
    sentences = []
    if problem := follow_up_problem(table, keys):
        sentences.append(problem)
    if leaks:
        sentences += [f"Column {shown(name)} gives {how}." for name, how in list(leaks.items())[:_MOST_ALIKE]]
        sentences.append(
            f"A model would score well and be of no use, so add --drop {_as_option(leaks)}. "
            f"If it is really known when predicting, keep it with --accept {_as_option(leaks)}."
        )
    if placeholders:
        sentences += [
            _describe_placeholder(name, numbers[name], found, where)
            for name, found in list(placeholders.items())[:_MOST_ALIKE]
        ]
        markers = [f"{name}={_written(value)}" for name, found in placeholders.items() for value in found]
        has_dates = any(numbers[name].dtype.kind == "M" for name in placeholders)
        spelling = ", with dates spelled as in the file" if has_dates else ""
        sentences.append(
            f"If that means no value, add --missing {_as_option(markers)}{spelling}. "
            f"If it is a true value, keep it with --accept {_as_option(placeholders)}."
        )
    if sentences:
        raise InputError(" ".join(sentences))


def _each_target(table: Table, rows: np.ndarray) -> Iterator[tuple[Table, np.ndarray]]:
    """Yields the table with each column that is predicted as its target, and some of the `rows` that have it."""
    if not outcomes_among(table.beside):
        yield table, _some_of(rows)
    for column in table.beside:
        known = _some_of(rows[~np.isnan(column.values[rows])])
        if len(known) and column.seems_classes and column.codes is not None:
            yield replace(table, target_name=column.name, task=CLASSIFICATION, target=column.codes), known
        elif len(known) and column.role == OUTCOME:
            yield replace(table, target_name=column.name, task=REGRESSION, target=column.values), known


def _as_option(names: Collection[str]) -> str:
    return shown(",".join(names), most=2_000)


def _written(value: float | np.datetime64) -> str:
    return str(value) if isinstance(value, np.datetime64) else f"{value:.12g}"


def _describe_placeholder(name: str, values: np.ndarray, found: list[Any], where: Callable[[int], str] | None) -> str:
    rows = np.flatnonzero(np.isin(values, found))
    first = f" ({first_at(where(rows[0]), len(rows))})" if where else ""
    codes = " or ".join(map(_written, found))
    return f"Column {shown(name)} has {codes}, far from its other values, in {counted(len(rows), 'row')}{first}."


def _target_as_numbers(table: Table) -> np.ndarray | None:
    if not table.task.has_classes:
        return table.target
    if not table.classes or table.label_type != "integer":
        return None
    return np.array(table.classes, dtype=np.float64)[table.target]


def _some_of(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= _MOST_ROWS else np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)


def warnings_on(table: Table, rows: np.ndarray, encoder: TableEncoder) -> list[str]:
    """Warns of columns that may leak the target. This needs the training `rows`, so it runs where they are."""
    leaks = []
    for one, known in _each_target(table, rows):
        for name in (column.name for column in encoder.columns if column.kind != "text"):
            if evidence := possible_leak(table.features[name].iloc[known], one.target[known], one.task):
                leaks.append((name, f"{shown(one.target_name)} ({evidence})"))
    sentences = [
        f"Column {shown(name)} may leak the target {evidence}. "
        f"If it is not known when predicting, add --drop {shown(name)}."
        for name, evidence in leaks[:_MOST_ALIKE]
    ]
    if len(leaks) > _MOST_ALIKE:
        sentences.append(f"These may leak it too: {listed(name for name, _ in leaks[_MOST_ALIKE:])}.")
    return sentences
