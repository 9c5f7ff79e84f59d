"""Reads an event, an exposure or a weight that lies beside `x` and `y` as an array."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tailorfed.data.outcomes.checks import check_numbers
from tailorfed.data.outcomes.columns import OutcomeColumn
from tailorfed.errors import InputError
from tailorfed.tasks.task import WEIGHT


def array_in_role(role: str, name: str, values: np.ndarray, name_row: Callable[[int], str]) -> OutcomeColumn:
    if values.dtype.kind not in "biuf":
        raise InputError(f"The {role} is the text {str(values[0])!r} in {name_row(0)}. Give numbers.")
    numbers = values.astype(np.float64)
    if len(unusable := np.flatnonzero(np.isnan(numbers) | ((numbers == 0) & (role == WEIGHT)))):
        row = int(unusable[0])
        raise InputError(f"The {role} is {numbers[row]:g} in {name_row(row)}. Leave such rows out of the arrays.")
    check_numbers(role, name, numbers, name_row, advice="leave such rows out")
    return OutcomeColumn(role, name, numbers)
