"""Columns that identify rows or give the target away, judged from merged summaries."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd

from tailorfed.data.tables.scaling import histogram
from tailorfed.data.tables.spelling import name_words
from tailorfed.data.tables.summary import MISSING_BIN, ColumnSummary, Groups
from tailorfed.data.tables.table import Task

Verdict = Literal["sure", "likely"] | None

_ID_WORDS = {"id", "uid", "uuid", "guid", "rowid", "rownames", "rownum", "unnamed", "idx", "mrn"}
_COUNTER_WORDS = {"no", "nr", "row", "index", "key", "serial", "record", "number", "#"}
_FEWEST_ROWS = 20
_CORRELATION = 0.85
_EXPLAINED = 0.9


def is_id(column: ColumnSummary) -> Verdict:
    tallies = column.tallies
    name = name_words(column.name) or [column.name]
    named_id = name[0] in _ID_WORDS or name[-1] in _ID_WORDS
    steps = tallies.rows - tallies.clients  # the rows that could have repeated a value
    if column.kind == "category":
        distinct = len(set(column.groups.key) - {""}) + tallies.withheld
        if tallies.rows >= (5 if named_id else _FEWEST_ROWS) and distinct >= 0.95 * tallies.rows:
            return "sure"
        return "likely" if named_id and distinct > max(_FEWEST_ROWS, tallies.rows / 10) else None
    if column.kind != "number" or tallies.fractions or tallies.rows < 5:
        return None

    bins = histogram(column.groups)
    whole = bins.whole()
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


def leak(column: ColumnSummary, task: Task) -> str | None:
    """The evidence that the column gives the target away, if there is any."""
    groups = column.groups
    if groups.count.sum() < _FEWEST_ROWS:
        return None
    if column.kind in ("number", "date"):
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
