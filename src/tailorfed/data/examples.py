"""The form that every reader gives: labelled rows that are not yet split or encoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from tailorfed.data.outcomes.columns import Beside, in_role
from tailorfed.data.owners import Owners
from tailorfed.data.schema import Inputs, LabelType
from tailorfed.data.small_cells import CellRule
from tailorfed.tasks import Task
from tailorfed.tasks.task import EVENT


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    values: np.ndarray  # int64 class numbers, or float64 in the user's units
    classes: tuple[str, ...] = ()
    label_type: LabelType = "text"
    limits: tuple[float, float] | None = None  # from a data dictionary, as are the `listed` classes
    listed: tuple[str, ...] = ()
    further: np.ndarray | None = None  # [rows, columns] after the first, for a task whose target has several
    beside: Beside = ()  # the columns that options name. With several outcomes, `values` only stand in for them

    def take(self, rows: np.ndarray | slice) -> Target:
        further = None if self.further is None else self.further[rows]
        beside = tuple(column.take(rows) for column in self.beside)
        return replace(self, values=self.values[rows], further=further, beside=beside)

    @property
    def strata(self) -> np.ndarray:
        """What a split spreads evenly: the events if there are any, or else the values."""
        event = in_role(self.beside, EVENT)
        return self.values if event is None else event.values

    @property
    def all_values(self) -> np.ndarray:
        """What the task encodes: `values`, with any further columns beside them."""
        return self.values if self.further is None else np.column_stack([self.values, self.further])


@dataclass(frozen=True)
class SharedTarget:
    """A target as the small-cell rule lets the clients share it: rare classes are one class, or gone."""

    target: Target
    mean: float = 0.0
    scale: float = 1.0
    left_out: np.ndarray | None = None  # marks the rows of classes that are gone
    fields: dict[str, Any] = field(default_factory=dict)  # of the schema, for the target's further columns
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Encoding:
    """Features with their encoder fitted."""

    inputs: Inputs
    shape: tuple[int, ...]
    take: Callable[[np.ndarray], np.ndarray]  # row numbers to a new array of model inputs
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    table: Any = None  # the DataFrame that `take` encodes, if the rows are a table's


class Features(Protocol):
    """The inputs of a data set before they are encoded."""

    def fit(self, train_rows: np.ndarray, offsets: np.ndarray, rule: CellRule) -> Encoding:
        """Fits the encoder. Client `i` trains on the rows `train_rows[offsets[i]:offsets[i + 1]]`."""

    def encoding(self, encoder: Any) -> Encoding:
        """Returns the encoding that uses the `inputs` of an earlier fit."""

    def shifted(self, owners: Owners, strength: float, rng: np.random.Generator) -> tuple[Features, str]:
        """Returns a copy in which each client's features are changed in its own way, and a sentence that says how."""

    def content(self) -> Iterator[np.ndarray | str]:
        """Yields everything that the fingerprint must cover."""


@dataclass(frozen=True)
class Examples:
    """Labelled rows, with what is known of their clients, people and times."""

    origin: str  # what messages call the data
    features: Features
    target: Target
    owners: Owners | None = None
    client_column: str | None = None
    split: np.ndarray | None = None  # int8: TRAIN, VAL or TEST
    time: np.ndarray | None = None
    dated: bool = False  # the time is seconds since 1970
    time_column: str | None = None
    people: np.ndarray | None = None  # int64, from 0 without gaps. A person's rows share a number, or a row's copies
    group_column: str | None = None  # the column that names the person
    are_lookalikes: bool = False  # no column names the `people`, whose rows are only alike
    person_keys: np.ndarray | None = None  # uint64, a hash of each row's ID. Also where each client is one person
    lines: np.ndarray | None = None  # of a table, as in `Table`
    # For windows, which overlap: from the seed and the validation and test shares to the split.
    splitter: Callable[[int, float, float], np.ndarray] | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
