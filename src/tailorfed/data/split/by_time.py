"""Splits rows in time order, so that the test rows are later than the rows that are learned from."""

from __future__ import annotations

import numpy as np

from tailorfed.data.owners import Owners, first_rows, number_in_order
from tailorfed.data.split.shares import (
    FEWEST_PEOPLE_TO_HOLD_OUT,
    GIVEN_UP,
    TEST,
    TRAIN,
    VAL,
    held_out_sizes,
    hold_out_last,
)

_CUTS_TRIED = 64


def later_rows(owners: Owners, time: np.ndarray, val_share: float, test_share: float) -> np.ndarray:
    """Holds out each client's latest rows. Rows of one moment stay together, unless that would empty a split."""
    exact = hold_out_last(owners, time, val_share, test_share)
    moments = number_in_order(owners.index, time)
    sizes = np.bincount(moments)
    whole = np.floor(np.bincount(moments, exact) / sizes + 0.5).astype(np.int8)[moments]

    def parts_held(split: np.ndarray) -> np.ndarray:
        return np.bincount(3 * owners.index + split, minlength=3 * len(owners.names)).reshape(-1, 3) > 0

    keeps_all_parts = (parts_held(whole) == parts_held(exact)).all(axis=1)
    return np.where(keeps_all_parts[owners.index], whole, exact)


def later_people(
    owners: Owners, people: np.ndarray, keys: np.ndarray, time: np.ndarray, val_share: float, test_share: float
) -> np.ndarray:
    """Holds out new people after a cut in time. `keys` identify each row's person, and break ties.

    The earlier rows of test people, and the later rows of the others, are given up. The validation rows are the people
    who came last before the cut, which costs no further rows.
    """
    split = np.full(len(people), TRAIN, dtype=np.int8)
    for rows in owners.rows_by_client():
        persons = number_in_order(people[rows])
        if len(rows) and persons.max() + 1 >= FEWEST_PEOPLE_TO_HOLD_OUT:
            split[rows] = _one_client(persons, keys[rows][first_rows(persons)], time[rows], val_share, test_share)
    return split


def _one_client(
    people: np.ndarray, keys: np.ndarray, time: np.ndarray, val_share: float, test_share: float
) -> np.ndarray:
    split = np.full(len(people), TRAIN, dtype=np.int8)
    if test_share:
        is_tested, cut = _best_cut(people, keys, time, test_share)
        is_late = time >= cut if np.isfinite(cut) else is_tested[people]
        split[is_late] = TEST
        split[is_late != is_tested[people]] = GIVEN_UP

    start = np.full(len(keys), np.inf)
    np.minimum.at(start, people, time)
    known = np.unique(people[split == TRAIN])
    count = int(held_out_sizes(np.array([len(known)]), val_share / (1 - test_share), 0)[0][0])
    latest = known[np.lexsort((keys[known], start[known]))][len(known) - count :]
    split[(split == TRAIN) & np.isin(people, latest)] = VAL
    return split


def _best_cut(people: np.ndarray, keys: np.ndarray, time: np.ndarray, test_share: float) -> tuple[np.ndarray, float]:
    """Returns the test people and the cut that leave most training rows, with `test_share` of the kept rows to test on.

    Where no cut leaves that share, it is the one that comes closest. It is infinite if all rows are of one moment.
    """
    sizes = np.bincount(people)
    moments = np.sort(time)
    cuts = np.unique(moments[np.arange(_CUTS_TRIED + 1) * (len(time) - 1) // _CUTS_TRIED])
    best: tuple[float, float, float] | None = None
    chosen = np.argsort(keys)[len(keys) - max(round(test_share * len(keys)), 1) :][: len(keys) - 1], np.inf
    for cut in cuts[cuts > moments[0]]:
        late = np.bincount(people, time >= cut)
        early = sizes - late
        order = np.lexsort((keys, -late / sizes))  # those who lose least by being tested come first
        tested = np.cumsum(late[order])
        learned = early.sum() - np.cumsum(early[order])
        share = np.where(learned > 0, np.minimum(tested / (tested + learned), test_share), 0)
        count = max(int(np.argmax(share)) + 1, int(np.count_nonzero(early == 0)))
        merit = share[count - 1], learned[count - 1], tested[count - 1]
        if merit[0] > 0 and (best is None or merit > best):
            best = merit
            chosen = (order[:count], float(cut))
    return np.isin(np.arange(len(keys)), chosen[0]), chosen[1]
