"""Finds the columns that give the target away, for certain or perhaps."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import name_words
from tailorfed.data.read.parsing.values import as_categories, as_numbers
from tailorfed.data.read.table import Table
from tailorfed.tasks import Task

# Below these numbers of people, a merely strong predictor is too often perfect by chance.
_FEWEST_FOR_CLASSES = 100
_FEWEST_OUTSIDE_LARGEST_CLASS = 15
_FEWEST_FOR_NUMBERS = 40
_PEOPLE_A_LEVEL = 10
_FEWEST_DISTINCT = 12  # rows; among fewer, however often they repeat, some column always fits
_MOST_SEPARATING = 2  # where more columns each part the classes, or nearly, the task is just easy
_NEARLY = 0.15  # rows on the wrong side, as a share of those outside the largest class
_BY_RANGES = "each class has its own range of it"
_SLIPS = 0.005  # typing errors that a certain leak may have, as a share of the rows outside the largest class
_UNEXPLAINED = 1e-4  # of a numeric target's variance within clients: what rounding leaves
_FEWEST_ROWS = 20
_CORRELATION = 0.85
_EXPLAINED = 0.9
_BINS = 50


def certain_leaks(table: Table, rows: np.ndarray) -> dict[str, str]:
    """Returns the columns that fix the target in these rows, each with the evidence in words."""
    if table.features.shape[1] < 2:  # without its only column there would be nothing to learn from
        return {}
    if _count(pd.util.hash_pandas_object(table.features.iloc[rows], index=False).to_numpy()) < _FEWEST_DISTINCT:
        return {}
    clients = np.zeros(len(rows), np.int64) if table.client is None else pd.factorize(table.client[rows])[0]
    people = rows if table.people is None else pd.factorize(table.people[rows])[0] * len(rows) + clients
    target = table.target[rows]
    leaks = {}
    for name, column in table.features.items():
        # One subject's measurements may lie on a line in time, and the time is known when predicting.
        if not table.task.has_classes and "time" in set(name_words(str(name))) - set(name_words(table.target_name)):
            continue
        if evidence := _certain_leak(column.iloc[rows], target, table.task, clients, people):
            leaks[str(name)] = evidence
    if _BY_RANGES in leaks.values():
        others = (column for name, column in table.features.items() if leaks.get(str(name), _BY_RANGES) == _BY_RANGES)
        if sum(_nearly_separates(column.iloc[rows], target) for column in others) > _MOST_SEPARATING:
            return {name: evidence for name, evidence in leaks.items() if evidence != _BY_RANGES}
    return leaks


def _nearly_separates(column: pd.Series, classes: np.ndarray) -> bool:
    if column.dtype.kind != "f" or column.notna().mean() < 0.5:
        return False
    present = column.notna().to_numpy()
    x = column.to_numpy()[present]
    classes = classes[present]
    return _misfits_of_ranges(x, classes) < _NEARLY * (len(classes) - np.bincount(classes).max())


def _certain_leak(
    column: pd.Series, target: np.ndarray, task: Task, clients: np.ndarray, people: np.ndarray
) -> str | None:
    """Returns how the column fixes the target, in words, or None. `clients` and `people` are numbers for each row."""
    present = column.notna().to_numpy()
    numbers = as_numbers(column)
    levels = as_categories(column)[0] if numbers is None else pd.factorize(numbers)[0] + 1
    is_class = task.has_classes

    def is_fixed_by(groups: np.ndarray, rows: np.ndarray | slice) -> bool:
        if _count(people[rows]) < _PEOPLE_A_LEVEL * _count(groups[rows]):
            return False
        if is_class:
            return _is_certain(_misfits(groups[rows], target[rows]), target[rows], people[rows])
        return _is_exact(_centered(target[rows], groups[rows]), target[rows], clients[rows], people[rows])

    if is_class and not present.all() and is_fixed_by(present.astype(np.int64), slice(None)):
        return "whether it is empty tells the class"
    is_mostly_present = present.mean() >= 0.5
    if is_fixed_by(levels, slice(None)) or (is_mostly_present and not present.all() and is_fixed_by(levels, present)):
        return "each of its values has only one value of the target"
    if numbers is None or column.dtype.kind == "M" or not is_mostly_present:
        return None
    x = numbers[present]
    y = target[present]
    clients = clients[present]
    people = people[present]
    # Row numbers follow the target in any table that was sorted by it.
    is_counter = (x % 1 == 0).all() and _count(clients * (len(levels) + 1) + levels[present]) >= 0.99 * _count(people)
    if is_class:
        is_leak = not is_counter and _is_certain(_misfits_of_ranges(x, y), y, people)
        return _BY_RANGES if is_leak else None
    if _is_exact(_residuals(x, y), y, clients, people):
        return "the target is a linear function of it"
    x_ranks, y_ranks = (pd.Series(values).rank().to_numpy() for values in (x, y))
    if not is_counter and _is_exact(_residuals(x_ranks, y_ranks), y_ranks, clients, people):
        return "it puts the rows in the same order as the target"
    return None


def possible_leak(column: pd.Series, target: np.ndarray, task: Task) -> str | None:
    """Returns the evidence that the column is a suspiciously good predictor, or None."""
    if len(target) < _FEWEST_ROWS:
        return None
    numbers = as_numbers(column)
    groups = as_categories(column)[0] if numbers is None else _bins(numbers)
    if numbers is not None:
        present = ~np.isnan(numbers)
        x = numbers[present]
        y = target[present]
        if len(x) >= _FEWEST_ROWS and np.ptp(x) > 0 and np.ptp(y) > 0:
            if not task.has_classes and abs(correlation := np.corrcoef(x, y)[0, 1]) >= _CORRELATION:
                return f"correlation {correlation:.2f}"
            if task.has_classes and _explained_variance(y, x) >= 0.95:
                return "its value follows from the class"
    share = _explained_variance(groups, target) if not task.has_classes else _explained_classes(groups, target)
    return f"alone it explains {share:.0%} of it" if share >= _EXPLAINED else None


def _count(values: np.ndarray) -> int:
    return len(pd.unique(values))


def _centered(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    groups = pd.factorize(groups)[0]
    return values - (np.bincount(groups, values) / np.bincount(groups))[groups]


def _residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the residuals of the least-squares line."""
    x = x - x.mean()
    y = y - y.mean()
    spread = x @ x
    return y - x * ((x @ y) / spread) if spread > 0 else y


def _is_exact(residuals: np.ndarray, target: np.ndarray, clients: np.ndarray, people: np.ndarray) -> bool:
    """Returns whether the residuals are mere rounding.

    They are measured against the typical deviation within clients, which neither a large client nor an outlier sets.
    """
    deviations = np.abs(_centered(target, clients))
    variance = np.minimum(deviations, np.quantile(deviations, 0.95)) ** 2
    if not variance.any() or (residuals**2).sum() > _UNEXPLAINED * variance.sum():
        return False
    return _count(people) >= _FEWEST_FOR_NUMBERS


def _is_certain(misfits: float, classes: np.ndarray, people: np.ndarray) -> bool:
    others = classes != np.bincount(classes).argmax()
    if misfits > _SLIPS * others.sum():
        return False
    return _count(people) >= _FEWEST_FOR_CLASSES and _count(people[others]) >= _FEWEST_OUTSIDE_LARGEST_CLASS


def _commonest_classes(groups: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the commonest class of each group in order, and how many of the group's rows have it."""
    width = classes.max() + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    order = np.lexsort((-counts, pairs // width))
    first = order[np.unique((pairs // width)[order], return_index=True)[1]]
    return pairs[first] % width, counts[first]


def _misfits(groups: np.ndarray, classes: np.ndarray) -> int:
    return len(classes) - int(_commonest_classes(groups, classes)[1].sum())


def _misfits_of_ranges(x: np.ndarray, classes: np.ndarray) -> float:
    """Returns about how many rows keep the classes from having one range of x each.

    A stray row adds two changes of class.
    """
    commonest, counts = _commonest_classes(np.unique(x, return_inverse=True)[1], classes)
    changes = int(np.count_nonzero(np.diff(commonest)))
    return len(classes) - counts.sum() + max(changes - (_count(classes) - 1), 0) / 2


def _bins(numbers: np.ndarray) -> np.ndarray:
    """Returns each value's bin. The bins have about equal sizes, and missing values have their own."""
    ranks = pd.Series(numbers).rank(method="min", pct=True).fillna(-1).to_numpy()
    return np.floor(ranks * min(_BINS, len(numbers) // 4)).astype(np.int64)


def _explained(within: float, overall: float, rows: int, groups: int) -> float:
    """Returns the explained share, adjusted for the number of groups, because groups of one row explain anything."""
    if overall <= 0 or rows < 2 * groups:
        return 0.0
    return float(1 - within / (rows - groups) / (overall / (rows - 1)))


def _explained_variance(groups: np.ndarray, values: np.ndarray) -> float:
    within = (_centered(values, groups) ** 2).sum()
    return _explained(within, values.var() * len(values), len(values), _count(groups))


def _explained_classes(groups: np.ndarray, classes: np.ndarray) -> float:
    """Returns the explained share of the classes' one-hot vectors, whose sum of squares is the Gini impurity."""
    rows = len(classes)
    totals = np.bincount(classes)
    if rows - totals.max() < 5:
        return 0.0
    groups = pd.factorize(groups)[0]
    sizes = np.bincount(groups)
    pairs, counts = np.unique(groups * len(totals) + classes, return_counts=True)
    within = rows - (np.bincount(pairs // len(totals), counts**2) / sizes).sum()
    return _explained(within, rows - (totals**2).sum() / rows, rows, len(sizes))
