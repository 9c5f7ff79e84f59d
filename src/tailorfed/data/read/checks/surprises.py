"""What new rows hold that the training rows did not. `predict` and an export's script both say it with this code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tailorfed.data.read.parsing.spelling import category_key, counted, listed, shown

_FAR = 4.5  # scales from the center; inputs are clipped at 5
_BEYOND_USUAL, _FAR_BEYOND_USUAL = 0.25, 10  # widths of the training values' usual range
_MOST_ROWS_NAMED = 10

Column = Mapping[str, Any]  # one of an encoder's columns, as JSON


def describe_surprises(
    columns: Sequence[Column], values: Mapping[str, np.ndarray], name_row: Callable[[int], str]
) -> list[str]:
    """Sentences on values far outside the training rows', unseen categories, and gaps where there were none.

    Args:
        values: By column: numbers, or dates as days since 1970, with NaN for missing; texts, with "" for missing.
    """
    said = []
    never_missing = []
    for column in columns:
        if column["kind"] == "text":
            continue
        own = values[column["name"]]
        is_category = column["kind"] == "category"
        if not column["flag_missing"] and (own == "" if is_category else np.isnan(own)).any():
            never_missing.append(column["name"])
        said += _unseen_categories(column, own) if is_category else _far_values(column, own, name_row)
    if never_missing:
        said.append(
            f"Values are missing in {listed(never_missing)}, which had none or few missing in training. "
            "Numbers and dates count as average, and categories as an unseen one does."
        )
    return said


def _unseen_categories(column: Column, texts: np.ndarray) -> list[str]:
    known = set(column["values"])
    new = {text: count for text, count in Counter(texts.tolist()).items() if text and category_key(text) not in known}
    if not new:
        return []
    stand_in = "'other'"
    if not column["flag_other"] and (fallback := column["fallback"]) is not None and fallback < len(known):
        stand_in = shown(column["values"][fallback])
    return [
        f"Column {shown(column['name'])} has values that were rare or absent in training, in "
        f"{counted(sum(new.values()), 'row')}: {listed(new)}. They count as {stand_in}."
    ]


def _is_far(column: Column, numbers: np.ndarray) -> np.ndarray:
    """Far in every one of the column's scalings, as a long tail is near in its logarithmic one."""
    scalings = column["scalings"] if column["kind"] == "number" else list(filter(None, [column["trend"]]))
    far = np.full(len(numbers), bool(scalings))
    for scaling in scalings:
        with np.errstate(over="ignore"):
            bent = numbers if scaling["knee"] is None else np.arcsinh(numbers / scaling["knee"])
            far &= np.abs(bent - scaling["center"]) > _FAR * scaling["scale"]
    if usual := column.get("usual"):  # a rare 1 among zeros is many scales away, and yet was trained on
        beyond = np.maximum(usual[0] - numbers, numbers - usual[1])
        width = usual[1] - usual[0]
        far &= beyond > _BEYOND_USUAL * width
        far |= beyond > _FAR_BEYOND_USUAL * width
    return far


def _far_values(column: Column, numbers: np.ndarray, name_row: Callable[[int], str]) -> list[str]:
    rows = np.flatnonzero(_is_far(column, numbers)).tolist()
    if not rows:
        return []

    def written(value: float) -> str:
        return f"{value:.10g}" if column["kind"] == "number" else str(np.datetime64(int(value // 1), "D"))

    named = ", ".join(f"{name_row(row)} ({written(numbers[row])})" for row in rows[:_MOST_ROWS_NAMED])
    more = f" and {len(rows) - _MOST_ROWS_NAMED:,} more" if len(rows) > _MOST_ROWS_NAMED else ""
    return [
        f"Column {shown(column['name'])} is far outside what the model was trained on, in "
        f"{counted(len(rows), 'row')}: {named}{more}. Do not rely on the predictions there."
    ]
