"""Counts the people behind rows. Intervals and the small-cell rule need them, since one person's rows are alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tailorfed.data.federation import Federation, Rows

PERIODS = 8  # rows in time order are cut into so many runs, since neighbours are alike too


def person_numbers(rows: Rows) -> np.ndarray:
    """Returns each row's person, from 0. No two clients share a number."""
    if rows.people is None:
        return np.arange(len(rows))
    within = np.unique(rows.people, return_inverse=True)[1]
    return np.unique(rows.owners * (len(rows) + 1) + within, return_inverse=True)[1]


def count_people(rows: Rows) -> np.ndarray:
    """Returns the number of people at each client."""
    if rows.people is None:
        return rows.sizes
    return people_in_groups(person_numbers(rows), rows.owners, len(rows.sizes))


def people_in_groups(people: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Returns how many different people each of `count` groups of rows holds."""
    width = people.max(initial=0) + 1
    pairs = np.sort(groups * width + people)  # many times quicker than the hashing of np.unique
    distinct = pairs[np.diff(pairs, prepend=-1) != 0]
    return np.bincount(distinct // width, minlength=count)


def count_distinct(people: np.ndarray) -> int:
    """Returns how many different people these rows belong to."""
    return int(np.count_nonzero(np.diff(np.sort(people)))) + min(len(people), 1)


def count_training_people(federation: Federation) -> np.ndarray:
    """Returns the number of people in each client's training rows."""
    people = count_people(federation.train)
    return np.minimum(people, 1) if federation.split.clients_are_people else people


def is_one_person(federation: Federation) -> np.ndarray:
    """Returns whether each client is a single person."""
    return _tests_on_its_only_person(federation) | federation.split.clients_are_people


def _tests_on_its_only_person(federation: Federation) -> np.ndarray:
    train = federation.train
    test = federation.test
    same = np.zeros(len(federation.clients), bool)
    if train.people is not None and test.people is not None:
        single = np.flatnonzero((count_people(train) == 1) & (count_people(test) == 1))
        same[single] = train.people[train.offsets[single]] == test.people[test.offsets[single]]
    return same


@dataclass(frozen=True)
class Sample:
    """Rows that are scored in `count` groups, and which of them depend on each other."""

    y: np.ndarray
    groups: np.ndarray
    count: int
    people: np.ndarray  # from 0; a person is in one group
    periods: np.ndarray | None = None  # below `PERIODS`, where rows are in time order

    @classmethod
    def of_test_rows(cls, federation: Federation) -> Sample:
        """Returns a group for each client. Where a client is one person, each of its rows counts as a person."""
        rows = federation.test
        owners = rows.owners
        people = person_numbers(rows)
        if (counts_alone := _tests_on_its_only_person(federation)[owners]).any():
            people = np.where(counts_alone, len(rows) + np.arange(len(rows)), people)
            people = np.unique(people, return_inverse=True)[1]
        periods = None
        if federation.schema.is_in_order(federation.split.time):
            periods = (np.arange(len(rows)) - rows.offsets[owners]) * PERIODS // rows.sizes[owners]
        return cls(rows.y, owners, len(federation.clients), people, periods)

    def together(self, rows: np.ndarray | slice = slice(None)) -> Sample:
        """Returns these rows as one group."""
        periods = None if self.periods is None else self.periods[rows]
        return Sample(self.y[rows], np.zeros_like(self.groups[rows]), 1, self.people[rows], periods)

    def people_by_group(self) -> np.ndarray:
        """Returns the number of people in each group."""
        return people_in_groups(self.people, self.groups, self.count)
