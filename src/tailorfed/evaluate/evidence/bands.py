"""Sums of test rows by band of the prediction, and the joining of bands until each holds enough people.

Sums are [kinds, bands, fields]. The kinds are the rows with and without an event, or just all rows. A person counts in
only one band, so that the people in neighbouring bands can be added up.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailorfed.evaluate.tallies import MOST_ROWS

PEOPLE = 0
ROWS = 1
SCORE = 2  # the sum of what the bands go by; further fields follow


def band_sums(scores: np.ndarray, further: Sequence[np.ndarray], people: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Returns [bands, fields] for rows of one kind. A band includes its lower edge."""
    is_first = np.zeros(len(scores))
    is_first[np.unique(people, return_index=True)[1]] = 1
    bands = np.searchsorted(edges, scores, side="right")
    fields = (is_first, np.ones(len(scores)), scores, *further)
    return np.column_stack([np.bincount(bands, field, len(edges) + 1) for field in fields]).astype(np.float64)


def starts_of_runs(sums: np.ndarray, fewest: int) -> list[int]:
    """Returns the first band of each run of bands in which every kind has no rows or enough people.

    It is empty if not even all bands together do.
    """

    def is_enough(start: int, end: int) -> bool:
        people, rows = np.rint(sums[:, start:end, :SCORE].sum(axis=1)).T
        return bool(((rows == 0) | (people >= fewest)).all())

    ends = [sums.shape[1]]
    for band in reversed(range(1, sums.shape[1])):  # from the top, where a rare event's few high risks are
        if is_enough(band, ends[-1]):
            ends.append(band)
    while ends and not is_enough(0, ends[-1]):
        ends.pop()
    return [0, *reversed(ends[1:])] if ends else []


def safe_to_send(sums: np.ndarray, edges: np.ndarray, fewest: int) -> np.ndarray:
    """Returns the sums with each run of one kind's bands gathered in the band of its mean score.

    So no band describes a few people, at this site or in a total. They are zeros if a kind has too few.
    """
    safe = np.zeros_like(sums)
    for kind in range(len(sums)):
        starts = starts_of_runs(sums[kind : kind + 1], fewest)
        if not starts:
            return np.zeros_like(sums)
        for run in np.add.reduceat(sums[kind], starts):
            if run[ROWS]:
                safe[kind, np.searchsorted(edges, run[SCORE] / run[ROWS], side="right")] += run
    return safe


def could_be_sent(sums: np.ndarray) -> bool:
    """Returns whether a total of `safe_to_send` can look like this. One from the network may be anything."""
    people, rows = sums[..., PEOPLE], sums[..., ROWS]
    are_counts = (sums[..., :SCORE] == np.rint(sums[..., :SCORE]).clip(0, MOST_ROWS)).all()
    return bool(are_counts and (people <= rows).all() and not sums[people == 0].any())


def rows_per_person(sums: np.ndarray) -> float:
    """Returns the factor for variances, as if a person's rows told no more than one of them."""
    return float(sums[..., ROWS].sum() / max(sums[..., PEOPLE].sum(), 1))
