"""Counts the people in a stream's classes, where one person may have many rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from tailorfed.data.names.classes import class_places

_ROWS_AT_ONCE = 5_000

# For a batch of rows: the user's labels, each row's client, and its person (missing where that is unknown).
People = tuple[np.ndarray, np.ndarray, np.ndarray]


def batches_of_rows(count: int) -> Iterator[np.ndarray]:
    """Yields the numbers of `count` rows, a batch at a time."""
    for start in range(0, count, _ROWS_AT_ONCE):
        yield np.arange(start, min(start + _ROWS_AT_ONCE, count))


def few_people_by_class(
    classes: Sequence[str], rows: np.ndarray, batches: Iterable[People], fewest: int
) -> dict[int, int]:
    """Returns the number of people in each class that has at least `fewest` of the `rows`, but fewer people.

    It reads only as many batches as it must. A row that names nobody counts as a person.
    """
    found: dict[int, set[object]] = {place: set() for place in np.flatnonzero(rows >= fewest).tolist()}
    for labels, clients, names in batches:
        places = class_places(labels, classes)
        is_unnamed = pd.isna(names)
        for row in np.flatnonzero(np.isin(places, list(found))):
            found[places[row]].add(object() if is_unnamed[row] else (clients[row], names[row]))
        found = {place: people for place, people in found.items() if len(people) < fewest}
        if not found:
            break
    return {place: len(people) for place, people in found.items()}
