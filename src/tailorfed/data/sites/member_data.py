"""What a member holds once its source is read, whatever the form."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd

from tailorfed.data.examples import Encoding
from tailorfed.data.options import DataOptions
from tailorfed.data.read.tables.table import ColumnKind
from tailorfed.data.schema import Schema
from tailorfed.data.sites.labels import MemberTarget
from tailorfed.data.split.choice import DrawnSplit
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Policy
from tailorfed.data.survey.questions import Kind


class MemberData(Protocol):
    target: MemberTarget
    split: np.ndarray | None
    time: np.ndarray | None
    dated: bool
    client_column: str | None  # only where its values are the member's name, so that `predict` can go by it
    spare: dict[str, ColumnKind]  # the file's columns that the team does not have

    @property
    def features(self) -> pd.DataFrame:
        """For the check against the team's columns. Of signals, the samples."""

    def draw_split(self, name: str, options: DataOptions, seed: int) -> DrawnSplit:
        """As a simulation draws it for this client."""

    def profile_parts(self) -> dict[str, Any]:
        """The fields of the profile that describe the features."""

    def answers(self, train_rows: np.ndarray, policy: Policy) -> Callable[[str, Kind], ColumnAnswers]:
        """For the survey's questions about a column."""

    def suspicions(self, train_rows: np.ndarray) -> tuple[str, ...]:
        """Warnings that need the rows themselves."""

    def encoding(self, schema: Schema) -> Encoding:
        """The team's encoder, with the member's way of reading files."""

    def content(self) -> Iterator[np.ndarray | str]:
        """The features, for the fingerprint."""
