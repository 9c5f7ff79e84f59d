"""Numbers the clients, and records which of them owns each row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Returns a sort key that puts 'site2' before 'site10'.

    Digits are compared as text, by their length first, because a name may hold thousands of them.
    """
    parts = _DIGITS.split(name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if at % 2 else (0, part) for at, part in enumerate(parts)], name


def number_names(names: Sequence[str], codes: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the distinct `names` in natural order, and `codes` (positions in `names`) as positions in that order."""
    ordered = tuple(sorted(set(names), key=natural_key))
    position = {name: at for at, name in enumerate(ordered)}
    return ordered, np.array([position[name] for name in names], dtype=np.int64)[codes]


def factorize(values: Sequence[str] | np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the distinct texts in natural order, and each value's position among them."""
    seen: dict[str, int] = {}
    texts = values.tolist() if isinstance(values, np.ndarray) else values
    codes = np.fromiter((seen.setdefault(text, len(seen)) for text in texts), dtype=np.int64, count=len(texts))
    return number_names(list(seen), codes)


def positions_within(groups: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Returns each row's position among the rows of its group: in row order, or in `order`, which must sort by group
    first.
    """
    if order is None:
        order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    positions = np.empty(len(groups), dtype=np.int64)
    positions[order] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return positions


def sorted_by_group(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Returns all rows sorted by group, and within a group as in `order`. It is many times quicker than a lexsort."""
    keys = groups[order].astype(np.int64) * len(order) + np.arange(len(order))
    return order[np.sort(keys) % max(len(order), 1)]


def number_in_order(*columns: np.ndarray) -> np.ndarray:
    """Returns a number for each row, shared by the rows that agree in all `columns`, in order of appearance."""
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        values, more = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + more, return_inverse=True)[1]
    firsts = first_rows(codes)
    is_first = np.zeros(len(codes), bool)
    is_first[firsts] = True
    return (np.cumsum(is_first) - 1)[firsts][codes]


def first_rows(numbers: np.ndarray) -> np.ndarray:
    """Returns the first row of each number, which must count from 0 without gaps."""
    firsts = np.full(int(numbers.max(initial=-1)) + 1, len(numbers), dtype=np.int64)
    np.minimum.at(firsts, numbers, np.arange(len(numbers)))
    return firsts


@dataclass(frozen=True)
class Owners:
    """The clients' names, and each row's client."""

    names: tuple[str, ...]  # in natural order
    index: np.ndarray  # int64 [rows], positions in `names`

    @classmethod
    def numbered(cls, index: np.ndarray, clients: int) -> Owners:
        return cls(tuple(map(str, range(clients))), index)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.names))

    def rows_by_client(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.index, kind="stable"), np.cumsum(self.sizes)[:-1])
