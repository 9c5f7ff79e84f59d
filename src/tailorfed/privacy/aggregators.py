"""Aggregators turn a cohort's replies into what the method's `update` gets.

    plain      the means, sums and stacks that the method's uplink declares (`core.contract.uplink.Replies`)
    robust     a median, a trimmed mean or a clipped mean
    noisy      a sum of clipped updates, with noise for client-level privacy
    masked     a secure sum, with or without that noise
    encrypted  a sum under CKKS, likewise

These run where one process has all the replies. A real team's masked and encrypted sums take several messages, which
its transport exchanges.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tailorfed.core.contract.uplink import Replies
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.protection import Protection
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.privacy.robust import robust_mean
from tailorfed.privacy.summands import Summands, check_range
from tailorfed.privacy.vectors import Vectors

MOST_MASKED = 16  # clients; masks cancel exactly and cost the square of this, so a larger simulation leaves them out


class Aggregator(Protocol):
    """Serves one cohort for one turn."""

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        """Takes in these clients' replies. `rows` is how many training rows each of them has."""

    def combined(self) -> Record | None:
        """Returns what the method's server gets, or None if too few replied."""


def make_aggregator(plan: Plan, down: Record, asked: int, edge: int | None = None) -> Aggregator:
    """Returns the aggregator that the plan's protection asks for.

    Args:
        plan: The method's plan.
        down: The message that the whole cohort got.
        asked: How many clients were asked to reply.
        edge: The cohort's edge among `plan.edge_of`, if the plan has edges.
    """
    protection = plan.protection
    if protection is None or not protection.changes_combining:
        return Replies(plan.method.uplink)
    if protection.rule != "mean":
        return RobustAggregator(protection, down)
    population = plan.problem.clients
    if edge is not None and plan.edge_of is not None:
        population = int(np.count_nonzero(plan.edge_of == edge))
    return SummingAggregator(plan, down, asked, population)


class RobustAggregator:
    """Holds every reply, since the protection's rule must see them side by side."""

    def __init__(self, protection: Protection, down: Record) -> None:
        self._protection = protection
        self._down = down
        self._vectors: Vectors | None = None
        self._replies: list[np.ndarray] = []

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        if self._vectors is None:
            self._vectors = Vectors(replies.row(0))
        self._replies.append(self._vectors.of(replies))

    def combined(self) -> Record | None:
        if self._vectors is None:
            return None
        return robust_mean(self._protection, self._vectors, np.concatenate(self._replies), self._down)


class SummingAggregator:
    """Adds one vector for each reply: in the open, under masks or under encryption. `Summands` gives the formulas."""

    def __init__(self, plan: Plan, down: Record, asked: int, population: int) -> None:
        assert plan.protection
        self._plan = plan
        self._protection = plan.protection
        self._down = down
        self._asked = asked
        self._count = 0
        self._summands: Summands | None = None
        if plan.protection.of_clients:  # a round that nobody came to gets its noise too
            like = Record(**{name: getattr(down, name) for name in plan.method.uplink})
            self._summands = Summands(plan, like, down, population)
        self._sum: _Sum = _OpenSum()
        if plan.protection.hiding == "secure-sum":
            self._sum = _MaskedSum(plan.protection, asked)
        elif plan.protection.hiding == "encrypt":
            self._sum = _EncryptedSum()

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        if self._summands is None:
            self._summands = Summands(self._plan, replies.row(0), self._down)
        for client, summand in zip(clients, self._summands.of(replies, rows), strict=True):
            if self._protection.hiding:
                check_range(summand, self._asked, self._summands.largest_field(summand), client)
            self._sum.add(summand)
            self._count += 1

    def combined(self) -> Record | None:
        if self._summands is None or (self._protection.hiding and self._count < self._protection.min_members):
            return None
        return self._summands.noised(self._sum.total(self._summands.size))


class _Sum(Protocol):
    def add(self, summand: np.ndarray) -> None: ...

    def total(self, size: int) -> np.ndarray: ...


class _OpenSum:
    def __init__(self) -> None:
        self._total: np.ndarray | float = 0.0

    def add(self, summand: np.ndarray) -> None:
        self._total = self._total + summand

    def total(self, size: int) -> np.ndarray:
        return np.zeros(size) + self._total


# The two below import their libraries late, since those are optional and slow to load.


class _MaskedSum:
    """Plays both sides of the secure-sum protocol."""

    def __init__(self, protection: Protection, asked: int) -> None:
        self._protection = protection
        self._uses_masks = asked <= MOST_MASKED
        self._count = 0
        self._words: list[np.ndarray] = []

    def add(self, summand: np.ndarray) -> None:
        from tailorfed.privacy.secure_sum import to_words

        self._words.append(to_words(summand))
        self._count += 1
        if not self._uses_masks:
            self._words = [np.sum(self._words, axis=0)]

    def total(self, size: int) -> np.ndarray:
        from tailorfed.privacy.secure_sum import Masker, from_words, routed, unmasked

        if not self._uses_masks:
            return from_words(self._words[0], self._count)
        maskers = dict(enumerate(Masker(self._protection) for _ in self._words))
        public_keys = {client: masker.public for client, masker in maskers.items()}
        received = routed({client: masker.share(public_keys) for client, masker in maskers.items()})
        masked = [masker.mask(received[client], self._words[client]) for client, masker in maskers.items()]
        shares = {client: masker.unmask(maskers) for client, masker in maskers.items()}
        return unmasked(self._protection, public_keys, maskers, np.sum(masked, axis=0), shares)


class _EncryptedSum:
    def __init__(self) -> None:
        from tailorfed.privacy.ckks import EncryptedSum, SecretKey

        self._key = SecretKey()
        self._sum = EncryptedSum()

    def add(self, summand: np.ndarray) -> None:
        self._sum.add(self._key.encrypt(summand))

    def total(self, size: int) -> np.ndarray:
        return self._key.decrypt(self._sum.packed(), size)
