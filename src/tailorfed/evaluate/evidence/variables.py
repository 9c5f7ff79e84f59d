"""The columns that a paper describes. They follow from the schema alone, so all of a team agree on them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tailorfed.data.federation import TableRows
from tailorfed.data.names.column_names import is_sex_or_age
from tailorfed.data.schema import Schema
from tailorfed.evaluate.results.evidence import MISSING, OTHER

if TYPE_CHECKING:
    from tailorfed.data.encode.table_encoder import CategoryColumn, EncodedColumn

MOST_COLUMNS = 30
MOST_LEVELS = 12


@dataclass(frozen=True)
class Variable:
    """A column of categories, if it has `levels`, or else of numbers around `center`."""

    name: str
    levels: tuple[str, ...] = ()
    center: float = 0.0
    scale: float = 1.0
    categories: CategoryColumn | None = None
    unflagged: tuple[str, ...] = ()  # the cells that the encoder has no input for, as too few people were in them

    @property
    def cells(self) -> tuple[str, ...]:
        """What a row can be counted as."""
        return (*(self.levels or ("",)), MISSING)

    def values(self, rows: TableRows) -> np.ndarray:
        """Returns each row's number or the index of its level, and NaN where it has none."""
        column = rows.column(self.name)
        if self.categories is not None:
            codes = self.categories.codes(column)
            return np.where(codes < 0, np.nan, codes)
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
        if not self.levels:
            return numbers
        steps = numbers - math.floor(self.center)
        return np.where(np.isin(steps, (0, 1)) | np.isnan(steps), steps, self.levels.index(OTHER))

    def cell_of(self, values: np.ndarray) -> np.ndarray:
        """Returns each value's index in `cells`."""
        return np.where(np.isnan(values), len(self.cells) - 1, values if self.levels else 0).astype(np.int64)

    @property
    def subgroups(self) -> tuple[str, ...]:
        if self.levels:
            return self.cells
        return f"under {self._cut:,.10g}", f"{self._cut:,.10g} or more", MISSING

    def subgroup_of(self, values: np.ndarray) -> np.ndarray:
        """Returns each value's index in `subgroups`."""
        if self.levels:
            return self.cell_of(values)
        return np.where(np.isnan(values), 2, values >= self._cut)

    @property
    def _cut(self) -> float:
        """A round number near the mean."""
        return round(self.center, -math.floor(math.log10(self.scale / 1.1))) + 0.0


def input_variables(schema: Schema) -> list[Variable]:
    """Returns a table's first columns of numbers or of a few categories. Sex and age come first."""
    columns = sorted(getattr(schema.inputs, "columns", ()), key=lambda column: not is_sex_or_age(column.name))
    return list(filter(None, map(_variable, columns)))[:MOST_COLUMNS]


def outcome_values(schema: Schema, y: np.ndarray) -> list[tuple[Variable, np.ndarray]]:
    """Returns the outcomes as variables, with their values."""
    return [
        (Variable(outcome.name, outcome.classes, outcome.mean, outcome.scale or 1.0), outcome.values.astype(np.float64))
        for outcome in schema.task.observed(y, schema)
        if len(outcome.classes) <= MOST_LEVELS
    ]


def _variable(column: EncodedColumn) -> Variable | None:
    if column.kind == "category" and 0 < len(column.values) <= MOST_LEVELS:
        unflagged = (OTHER,) * (not column.flag_other) + (MISSING,) * (not column.flag_missing)
        return Variable(column.name, (*column.values, OTHER), categories=column, unflagged=unflagged)
    if column.kind != "number" or not column.scalings:
        return None
    center = column.scalings[0].center
    scale = column.scalings[0].scale
    unflagged = (OTHER,) + (MISSING,) * (not column.flag_missing)
    low = math.floor(center)
    if math.isclose(scale * scale, (center - low) * (low + 1 - center), rel_tol=1e-5):  # as of two codes, such as 0, 1
        return Variable(column.name, (str(low), str(low + 1), OTHER), center, unflagged=unflagged)
    return Variable(column.name, center=center, scale=scale, unflagged=unflagged)
