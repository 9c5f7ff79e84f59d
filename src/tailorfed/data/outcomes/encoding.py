"""Puts a target's columns together, and has the task encode them."""

from __future__ import annotations

import numpy as np

from tailorfed.data.names.classes import RARE_CLASS, class_places
from tailorfed.data.outcomes.columns import Beside, OutcomeColumn, in_role, outcomes_among
from tailorfed.data.schema import Outcome, Schema
from tailorfed.errors import InputError
from tailorfed.tasks.task import WEIGHT


def encoded_targets(schema: Schema, values: np.ndarray, beside: Beside = ()) -> np.ndarray:
    """Returns `y`. `values` are the target's numbers or class numbers. Rows without a weight get the mean one."""
    columns = [values]
    if schema.outcomes:
        columns = list(map(in_outcome_terms, outcomes_among(beside), schema.outcomes))
    columns += [column.values for role in schema.task.roles if (column := in_role(beside, role))]
    if schema.has_weights:
        weights = in_role(beside, WEIGHT)
        mean = schema.beside[WEIGHT].target_mean if WEIGHT in schema.beside else 1.0
        columns.append(np.full(len(values), mean) if weights is None else weights.values)
    return schema.task.encode_targets(values if columns[-1] is values else np.column_stack(columns), schema)


def in_outcome_terms(column: OutcomeColumn, outcome: Outcome) -> np.ndarray:
    """Returns numbers or class numbers. NaN is a missing value, or a class that too few people have."""
    if not outcome.classes:
        if column.numbers is None:
            raise InputError(f"The outcome {outcome.target!r} is numbers, but here it holds words. Give numbers.")
        return column.numbers
    if column.codes is None:
        raise InputError(f"The outcome {outcome.target!r} is classes, but here it holds measurements. Give classes.")
    places = class_places(np.array(column.classes, dtype=object), outcome.classes).astype(np.float64)
    places[places < 0] = outcome.classes.index(RARE_CLASS) if RARE_CLASS in outcome.classes else np.nan
    return np.append(places, np.nan)[column.codes]
