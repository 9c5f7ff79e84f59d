"""Counting people rather than rows, for the rule that nothing which leaves a client describes only a few."""

from __future__ import annotations

import numpy as np

FEWEST_PEOPLE = 5


def people_among(people: np.ndarray | None, first: int, count: int) -> np.ndarray | None:
    """Whose `count` rows from the `first` are, where that is known."""
    return None if people is None else people[first : first + count]


def are_enough(marks: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """For each column of `marks` [rows, cells]: whether the rows that it marks are those of enough people.

    `people` says whose each row is; None means that each has a person of its own. A client that is itself one person
    needs only enough rows.
    """
    has_rows = marks.sum(axis=0) >= FEWEST_PEOPLE
    if people is None or not len(people) or people.min() == people.max():
        return has_rows
    by_person = np.argsort(people, kind="stable")
    first_rows = np.unique(people[by_person], return_index=True)[1]
    return np.logical_or.reduceat(marks[by_person], first_rows).sum(axis=0) >= FEWEST_PEOPLE
