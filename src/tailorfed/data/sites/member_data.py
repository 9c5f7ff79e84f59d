"""What a member holds once its source is read, whatever the form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from tailorfed.data.examples import Encoding
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners
from tailorfed.data.read.parsing.spelling import counted, listed, name_words, shown
from tailorfed.data.read.tables.roles import client_key
from tailorfed.data.read.tables.table import Remarks
from tailorfed.data.schema import Schema
from tailorfed.data.sites.labels import MemberTarget
from tailorfed.data.sites.profile import ColumnKind
from tailorfed.data.split.choice import DrawnSplit
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Policy
from tailorfed.data.survey.questions import Kind
from tailorfed.errors import InputError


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


def member_rows(owners: Owners, name: str, origin: str, remarks: Remarks) -> tuple[np.ndarray, bool]:
    """Which rows are the member's, and whether they bear its name. If the rows name just one client, all are."""
    is_own, bear_name = member_names(dict(zip(owners.names, owners.sizes.tolist(), strict=True)), name, origin, remarks)
    return is_own[owners.index], bear_name


def member_names(counts: Mapping[str, int], name: str, origin: str, remarks: Remarks) -> tuple[np.ndarray, bool]:
    """The same for the clients' names, which have so many rows."""
    keys = list(map(client_key, counts))
    sizes = np.array(list(counts.values()))
    mine = np.array([key == client_key(name) for key in keys])
    if len(set(keys) - {""}) <= 1:
        return np.ones_like(mine), bool(mine.all())
    if not mine.any():
        raise InputError(
            f"{origin} has rows of several clients ({listed(filter(None, counts))}), but none of {shown(name)}, "
            "which is this member's name. Give a file with only your own rows, or call them so."
        )
    taken = counted(int(sizes[mine].sum()), "row")
    remarks.notes.append(f"Took {taken} of {shown(name)}, out of {sizes.sum():,} in {origin}.")
    if twins := [key for key in keys if key != client_key(name) and name_words(key) == name_words(client_key(name))]:
        remarks.warnings.append(f"Left out the rows of {listed(twins)}. If they are yours, write {shown(name)} there.")
    return mine, True
