"""How many people a stream's classes have, where one person may have many rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from tailorfed.data.labelled_rows import class_places

_ROWS_AT_ONCE = 5_000

# For these rows of the stream: the user's labels, each row's client, and who it is about (missing where unknown).
People = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def few_people_by_class(classes: Sequence[str], rows: np.ndarray, people: People, fewest: int) -> dict[int, int]:
    """The people of each class that has `fewest` of the `rows` or more, but fewer people.

    It reads only as far as it must. A row that names nobody counts as a person.
    """
    found: dict[int, set[object]] = {place: set() for place in np.flatnonzero(rows >= fewest).tolist()}
    size = int(rows.sum())
    for start in range(0, size, _ROWS_AT_ONCE):
        if not found:
            break
        numbers = np.arange(start, min(start + _ROWS_AT_ONCE, size))
        labels, clients, names = people(numbers)
        places = class_places(labels, classes)
        is_unnamed = pd.isna(names)
        for at in np.flatnonzero(np.isin(places, list(found))):
            found[places[at]].add(numbers[at] if is_unnamed[at] else (clients[at], names[at]))
        found = {place: own for place, own in found.items() if len(own) < fewest}
    return {place: len(own) for place, own in found.items()}
