"""How a member split its rows for one training. It stays with the member."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tailorfed.data.split.earlier.row_keys import RowKeys


@dataclass(frozen=True)
class SplitRecord:
    """Each array has an entry for every row of that training's file."""

    views: dict[str, RowKeys]
    person_keys: np.ndarray | None  # as in `RowIdentity`
    people: np.ndarray  # a number that a person's rows share
    marks: np.ndarray  # TRAIN, VAL, TEST or GIVEN_UP
    is_used: np.ndarray  # false for a row that keeps its mark, but had to sit this training out
    is_of_training: bool = True  # or of a question that trained nothing
    is_new: np.ndarray | None = None  # the rows that such a question scores as new


@dataclass(frozen=True)
class EarlierSplits:
    """What a member knows of the trainings before this one.

    Attributes:
        records: Oldest first.
        is_warm: This training starts from earlier models, so whoever was trained on must not be scored.
        are_lost: The member took part in an earlier training, from another folder.
    """

    records: tuple[SplitRecord, ...] = ()
    is_warm: bool = False
    are_lost: bool = False
