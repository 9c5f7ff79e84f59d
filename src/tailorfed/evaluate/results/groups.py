"""The groups into which a method put the clients, and how well they match planted ones."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import comb

import numpy as np

from tailorfed.evaluate.results.stored import StoredModel

GROUP = "group"  # the name under which a method gives each client's group: from 1, and 0 or NaN for none


class PlantedMatch(StoredModel):
    groups: int  # how many were planted
    adjusted_rand_index: float


class Groups(StoredModel):
    members: list[list[str]]  # of each group, in the order of their first clients
    ungrouped: list[str]
    planted: PlantedMatch | None


def describe_groups(
    numbers: np.ndarray, clients: Sequence[str], planted: Sequence[Sequence[str]] | None = None
) -> Groups:
    """Returns the groups from each client's group number. In the match, a client in none is a group by itself."""
    found: dict[Hashable, list[str]] = defaultdict(list)
    for client, number in zip(clients, np.nan_to_num(numbers).tolist(), strict=True):
        found[number].append(client)
    ungrouped = found.pop(0, [])
    match = None
    if planted and found:
        truth = {client: number for number, group in enumerate(planted) for client in group}
        pairs = [(number, truth[client]) for number, group in found.items() for client in group]
        pairs += [(client, truth[client]) for client in ungrouped]
        match = PlantedMatch(groups=len({true for _, true in pairs}), adjusted_rand_index=adjusted_rand_index(pairs))
    return Groups(members=list(found.values()), ungrouped=ungrouped, planted=match)


def adjusted_rand_index(labels: Sequence[tuple[Hashable, Hashable]]) -> float:
    """Compares two groupings, from each item's group in both. It is 1 for the same, and 0 on average by chance."""

    def pairs_within(groups: Iterable[Hashable]) -> int:
        return sum(comb(size, 2) for size in Counter(groups).values())

    first, second = map(pairs_within, zip(*labels, strict=True))
    by_chance = first * second / max(comb(len(labels), 2), 1)
    most = (first + second) / 2
    return 1.0 if most == by_chance else (pairs_within(labels) - by_chance) / (most - by_chance)
