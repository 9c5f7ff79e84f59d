"""The results of reading a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import Reading, TableEncoder
from tailorfed.data.outcomes.columns import Beside
from tailorfed.data.schema import LabelType
from tailorfed.tasks import Task

Kind = Literal["number", "date", "category", "text"]
ColumnKind = Literal["number", "date", "category", "text", "empty"]  # An empty column fits every kind.


class Listed(NamedTuple):
    """What a data dictionary says of a column."""

    limits: tuple[float, float] | None = None
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """A parsed table: the rows that have a target and a client."""

    features: pd.DataFrame  # float64, datetime64 or categorical columns
    client: np.ndarray | None  # str per row
    client_column: str | None
    target_name: str
    task: Task
    target: np.ndarray  # float64, or int64 class numbers
    classes: tuple[str, ...] = ()
    label_type: LabelType = "text"
    split: np.ndarray | None = None  # int8: 0 train, 1 val, 2 test
    time: np.ndarray | None = None  # float64; dates are seconds since 1970
    dated: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    reading: Reading = field(default_factory=Reading)
    forced: dict[str, Kind] = field(default_factory=dict)  # the columns whose type the user gave
    # int64, from 0 without gaps. Rows of one person share a number, and so do copies. None where each row is one.
    people: np.ndarray | None = None
    group_column: str | None = None  # the column that names the person
    are_lookalikes: bool = False  # no column names the `people`, whose rows are only alike
    person_keys: np.ndarray | None = None  # uint64, a hash of each row's ID. Also where each client is one person
    lines: np.ndarray | None = None  # each row's line in its file, or its label in a DataFrame's index
    not_inputs: tuple[str, ...] = ()  # the columns that name the person, and so are not among the features
    time_column: str | None = None  # where `time` is from
    seasons_only: tuple[str, ...] = ()  # dates among the features whose trend is no input, as later rows lie beyond it
    listed: dict[str, Listed] = field(default_factory=dict)  # by column, and the target under ""
    beside: Beside = ()  # the target's further columns


@dataclass(frozen=True)
class FittedEncoder:
    """An encoder, with the remarks from fitting it."""

    encoder: TableEncoder
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class NewRows:
    """Rows that come after training, as model inputs."""

    x: np.ndarray  # float32 [rows, width]
    client: np.ndarray | None  # str per row, "" where empty
    notes: tuple[str, ...] = ()
    labels: np.ndarray | None = None  # as `read_labels` gives them, where they were asked for
    features: pd.DataFrame | None = None  # what `x` encodes
    exposures: np.ndarray | None = None
