"""The columns that belong to the target, as every reader gives them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.tasks.task import WEIGHT

OUTCOME = "target"  # the role of each of several outcomes


@dataclass(frozen=True)
class OutcomeColumn:
    """A column beside the target, or one of several outcomes. It is never an input.

    Attributes:
        role: The option that names it.
        name: That option's text, spelled as in the table. It may be a comparison.
        numbers: A number for each row, or NaN. None if it holds words.
        classes: Its distinct values, if they may be classes.
        codes: Each row's place among the `classes`, or -1.
        seems_classes: Whether these rows alone would be taken for classes.
    """

    role: str
    name: str
    numbers: np.ndarray | None
    classes: tuple[str, ...] = ()
    codes: np.ndarray | None = None
    seems_classes: bool = False

    @classmethod
    def blank(cls, name: str, rows: int) -> OutcomeColumn:
        """Returns an outcome that no row has. It fits every task."""
        return cls(OUTCOME, name, np.full(rows, np.nan), (), np.full(rows, -1))

    @property
    def values(self) -> np.ndarray:
        """The numbers, or else the codes, with NaN where a row has none."""
        if self.numbers is not None:
            return self.numbers
        assert self.codes is not None
        return np.where(self.codes < 0, np.nan, self.codes)

    def take(self, rows: np.ndarray | slice) -> OutcomeColumn:
        numbers, codes = (None if values is None else values[rows] for values in (self.numbers, self.codes))
        return replace(self, numbers=numbers, codes=codes)


Beside = tuple[OutcomeColumn, ...]


def outcomes_among(columns: Sequence[OutcomeColumn]) -> list[OutcomeColumn]:
    return [column for column in columns if column.role == OUTCOME]


def in_role(columns: Sequence[OutcomeColumn], role: str) -> OutcomeColumn | None:
    return next((column for column in columns if column.role == role), None)


def is_complete(columns: Sequence[OutcomeColumn], rows: int) -> np.ndarray:
    """Returns which rows have some outcome, a value in every other column, and no weight of 0."""
    outcomes = [~np.isnan(column.values) for column in outcomes_among(columns)]
    complete = np.any(outcomes, axis=0) if outcomes else np.ones(rows, bool)
    for column in columns:
        if column.role != OUTCOME:
            complete &= column.values > 0 if column.role == WEIGHT else ~np.isnan(column.values)
    return complete


def content_of(columns: Sequence[OutcomeColumn]) -> Iterator[np.ndarray | str]:
    """Yields what a fingerprint must cover."""
    for column in columns:
        yield from (column.role, *column.classes, np.nan_to_num(column.values, nan=-np.inf))
