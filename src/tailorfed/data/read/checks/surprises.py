"""Describes what new rows hold that the training rows did not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import CategoryColumn, DateColumn, NumberColumn, TableEncoder, days_since_1970
from tailorfed.data.phrases import counted, listed, shown

_FAR = 4.5  # scales from the center; inputs are clipped at 5
_BEYOND_USUAL = 0.25  # widths of the training values' usual range
_FAR_BEYOND_USUAL = 10
_MOST_ROWS_NAMED = 10


def describe_surprises(encoder: TableEncoder, features: pd.DataFrame, name_row: Callable[[int], str]) -> list[str]:
    """Returns sentences on values far outside the training rows', unseen categories, and gaps where there were none."""
    sentences = []
    never_missing = []
    for column in encoder.columns:
        if column.kind == "text":
            continue
        values = features[column.name]
        if not column.flag_missing and values.isna().any():
            never_missing.append(column.name)
        if column.kind == "category":
            sentences += unseen_categories(column, values[column.codes(values) == len(column.values)].tolist())
        else:
            numbers = days_since_1970(values) if column.kind == "date" else values.to_numpy()
            sentences += far_values(column, numbers, name_row)
    return sentences + new_gaps(never_missing)


def new_gaps(columns: list[str]) -> list[str]:
    """Returns the sentence on these columns, which have gaps and had none in training."""
    if not columns:
        return []
    return [
        f"Values are missing in {listed(columns)}, which had none or few missing in training. "
        "Numbers and dates count as average, and categories as an unseen one does."
    ]


def unseen_categories(column: CategoryColumn, values: list[str]) -> list[str]:
    """Returns the sentence on these values, which have no input of their own."""
    unseen = Counter(values)
    if not unseen:
        return []
    stand_in = "'other'"
    if not column.flag_other and column.fallback is not None and column.fallback < len(column.values):
        stand_in = shown(column.values[column.fallback])
    return [
        f"Column {shown(column.name)} has values that were rare or absent in training, in "
        f"{counted(unseen.total(), 'row')}: {listed(unseen)}. They count as {stand_in}."
    ]


def _is_far(column: NumberColumn | DateColumn, numbers: np.ndarray) -> np.ndarray:
    """Marks the values that are far in all of the column's scalings. A long tail is near in the logarithmic one."""
    scalings = column.scalings if column.kind == "number" else tuple(filter(None, [column.trend]))
    far = np.full(len(numbers), bool(scalings))
    for scaling in scalings:
        with np.errstate(over="ignore"):
            bent = numbers if scaling.knee is None else np.arcsinh(numbers / scaling.knee)
            far &= np.abs(bent - scaling.center) > _FAR * scaling.scale
    if column.kind == "number" and column.usual:  # A rare 1 among zeros is many scales away, and yet was trained on.
        low, high = column.usual
        beyond = np.maximum(low - numbers, numbers - high)
        far &= beyond > _BEYOND_USUAL * (high - low)
        far |= beyond > _FAR_BEYOND_USUAL * (high - low)
    return far


def far_values(column: NumberColumn | DateColumn, numbers: np.ndarray, name_row: Callable[[int], str]) -> list[str]:
    """Returns the sentence on those of the numbers that are far outside the training rows'."""
    rows = np.flatnonzero(_is_far(column, numbers)).tolist()
    if not rows:
        return []

    def written(value: float) -> str:
        return f"{value:.10g}" if column.kind == "number" else str(np.datetime64(int(value // 1), "D"))

    named = ", ".join(f"{name_row(row)} ({written(numbers[row])})" for row in rows[:_MOST_ROWS_NAMED])
    more = f" and {len(rows) - _MOST_ROWS_NAMED:,} more" if len(rows) > _MOST_ROWS_NAMED else ""
    return [
        f"Column {shown(column.name)} is far outside what the model was trained on, in "
        f"{counted(len(rows), 'row')}: {named}{more}. Do not rely on the predictions there."
    ]
