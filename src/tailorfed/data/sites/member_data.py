"""The contract for a member's data once it is read, whatever its form."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd

from tailorfed.data.examples import Encoding
from tailorfed.data.options import DataOptions
from tailorfed.data.read.table import ColumnKind
from tailorfed.data.schema import Schema
from tailorfed.data.split.choice import DrawnSplit
from tailorfed.data.split.earlier.row_keys import RowIdentity
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Policy
from tailorfed.data.survey.questions import Kind
from tailorfed.data.target_survey.labels import MemberTarget


class MemberData(Protocol):
    """A member's rows, ready to be split, surveyed and encoded."""

    target: MemberTarget
    split: np.ndarray | None
    time: np.ndarray | None
    dated: bool
    client_column: str | None  # only where its values are the member's name, so that `predict` can go by it
    spare: dict[str, ColumnKind]  # the file's columns that the team does not have

    @property
    def features(self) -> pd.DataFrame:
        """The columns that are checked against the team's. For signals, these are the samples."""

    def draw_split(self, name: str, options: DataOptions, seed: int) -> DrawnSplit:
        """Returns the split that a simulation draws for this client."""

    def identity(self) -> RowIdentity | None:
        """Returns what tells the rows apart in a later training's file, or None if they are split afresh."""

    def profile_parts(self) -> dict[str, Any]:
        """Returns the fields of the profile that describe the features."""

    def answers(self, train_rows: np.ndarray, policy: Policy) -> Callable[[str, Kind], ColumnAnswers]:
        """Returns a function that gives the answers to the survey's questions about a column."""

    def suspicions(self, train_rows: np.ndarray) -> tuple[str, ...]:
        """Returns warnings that need the rows themselves."""

    def encoding(self, schema: Schema) -> Encoding:
        """Returns the team's encoder, with the member's way of reading files."""

    def content(self) -> Iterator[np.ndarray | str]:
        """Yields the features, for the fingerprint."""
