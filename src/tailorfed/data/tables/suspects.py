"""Columns that identify rows, give the target away or hide missing values."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from tailorfed.data.tables.encoder import TableEncoder
from tailorfed.data.tables.groups import MISSING_BIN, Groups, bins_of
from tailorfed.data.tables.scaling import exact_moments, histogram
from tailorfed.data.tables.spelling import listed, name_words, shown
from tailorfed.data.tables.summary import ID_WORDS, ColumnSummary, as_categories, as_numbers
from tailorfed.data.tables.table import Table, Task

Verdict = Literal["sure", "likely"] | None

_COUNTER_WORDS = {"no", "nr", "row", "index", "key", "serial", "record", "number", "#"}
_FEWEST_ROWS = 20
_CORRELATION = 0.85
_EXPLAINED = 0.9
_PLACEHOLDERS = (-99999, -9999, -999, -99, 999, 9999, 99999, 999999)
_MOST_ALIKE = 5  # warnings of one kind


def is_id(column: ColumnSummary) -> Verdict:
    tallies = column.tallies
    name = name_words(column.name) or [column.name]
    named_id = name[0] in ID_WORDS or name[-1] in ID_WORDS
    steps = tallies.rows - tallies.clients  # the rows that could have repeated a value
    if column.kind == "category":
        distinct = column.distinct
        if tallies.rows >= (5 if named_id else _FEWEST_ROWS) and distinct >= 0.95 * tallies.rows:
            return "sure"
        return "likely" if named_id and distinct > max(_FEWEST_ROWS, tallies.rows / 10) else None
    if column.kind != "number" or tallies.fractions or tallies.rows < 5:
        return None

    bins, whole = histogram(column), exact_moments(column)
    span = np.sqrt(12 * whole.xx[0] / tallies.rows)  # of evenly spread numbers
    unique = tallies.repeats <= 0.01 * steps and (steps >= 5 or span >= 0.9 * tallies.rows)
    if unique and (named_id or _COUNTER_WORDS.issuperset(name)):
        return "sure"
    counts_up = unique and steps >= _FEWEST_ROWS and tallies.rises >= 0.98 * steps
    if counts_up and 0.9 * tallies.rows <= span <= 3 * tallies.rows and tallies.clients > 1:
        return "sure"
    if counts_up and span <= 3 * tallies.rows and (tallies.clients == 1 or bins.x_mean[0] < 10):
        return "likely"
    if named_id and "unique" in name:
        return "sure"
    return "likely" if named_id and len(bins.key) > _FEWEST_ROWS else None


def warnings_on(table: Table, rows: np.ndarray, encoder: TableEncoder) -> list[str]:
    """Of placeholders and leaks. These need the training `rows` themselves, and so are found where the rows are."""
    said, leaks, target = [], [], table.target[rows]
    for column in encoder.columns:
        if column.kind == "text":
            continue
        name, values = column.name, table.features[column.name].iloc[rows]
        numbers = as_numbers(values)
        if numbers is None:
            single = Groups.of(as_categories(values)[0])
        else:
            single = Groups.of(bins_of(numbers), x_mean=np.nan_to_num(numbers))
        single = replace(single, y_mean=target) if table.task == "regression" else replace(single, label=target)
        groups = single.pool(pd.factorize(single.key)[0] * (single.label.max() + 1) + single.label)
        if column.kind == "number" and (value := _placeholder(groups)) is not None:
            said.append(
                f"Column {shown(name)} has the value {value}, far from all others. "
                f"If it means no value, add --missing {shown(f'{name}={value}', most=100)}."
            )
        if evidence := _leak(groups, table.task, of_numbers=numbers is not None):
            leaks.append((name, evidence))
    said += [
        f"Column {shown(name)} may leak the target {shown(table.target_name)} ({evidence}). "
        f"If it is not known when predicting, add --drop {shown(name)}."
        for name, evidence in leaks[:_MOST_ALIKE]
    ]
    if len(leaks) > _MOST_ALIKE:
        said.append(f"These may leak it too: {listed(name for name, _ in leaks[_MOST_ALIKE:])}.")
    return said


def _placeholder(groups: Groups) -> int | None:
    """A value such as -999, far from all others, that probably stands for a missing one."""
    present = groups.select(groups.key != MISSING_BIN)
    bins = present.pool(present.key)
    if len(bins.key) < 8:
        return None
    bins = bins.select(np.argsort(bins.key))
    for end, rest in ((0, bins.x_mean[1:]), (-1, bins.x_mean[:-1])):
        value = bins.x_mean[end]
        if value in _PLACEHOLDERS and bins.xx[end] == 0 and np.abs(rest - value).min() > 0.5 * np.ptp(rest):
            return int(value)
    return None


def _leak(groups: Groups, task: Task, *, of_numbers: bool) -> str | None:
    """The evidence that the column gives the target away, if there is any."""
    if groups.count.sum() < _FEWEST_ROWS:
        return None
    if of_numbers:
        present = groups.select(groups.key != MISSING_BIN)
        whole = present.whole()
        if present.count.sum() >= _FEWEST_ROWS and whole.xx[0] > 0:
            if task == "regression" and whole.yy[0] > 0:
                correlation = whole.xy[0] / np.sqrt(whole.xx[0]) / np.sqrt(whole.yy[0])
                if abs(correlation) >= _CORRELATION:
                    return f"correlation {correlation:.2f}"
            elif task == "classification":
                classes = present.pool(present.label)
                if _explained(classes.xx.sum(), whole.xx[0], classes.count) >= 0.95:
                    return "its value follows from the class"
    share = _explained_variance(groups) if task == "regression" else _explained_classes(groups)
    return f"alone it explains {share:.0%} of it" if share >= _EXPLAINED else None


def _explained(within: float, overall: float, counts: np.ndarray) -> float:
    """Adjusted for the number of groups, as groups of one row explain anything."""
    rows = counts.sum()
    if overall <= 0 or rows < 2 * len(counts):
        return 0.0
    return float(1 - within / (rows - len(counts)) / (overall / (rows - 1)))


def _explained_variance(groups: Groups) -> float:
    by_key = groups.pool(groups.key)
    return _explained(by_key.yy.sum(), groups.whole().yy[0], by_key.count)


def _explained_classes(groups: Groups) -> float:
    """The same measure for the classes' one-hot vectors, whose sum of squares is the Gini impurity."""
    key = pd.factorize(groups.key)[0]
    sizes, classes = np.bincount(key, groups.count), np.bincount(groups.label, groups.count)
    if classes.sum() - classes.max() < 5:
        return 0.0
    within = (sizes - np.bincount(key, groups.count**2) / sizes).sum()
    return _explained(within, classes.sum() - (classes**2).sum() / classes.sum(), sizes)
