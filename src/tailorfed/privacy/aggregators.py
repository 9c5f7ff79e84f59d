"""A round's replies under a plan's protection, where one process has them all: a simulation, or an open team."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tailorfed.core.plan import Plan
from tailorfed.core.protection import Protection
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.privacy.robust import robust_mean
from tailorfed.privacy.summands import Summands, check_range
from tailorfed.privacy.vectors import Vectors

MOST_MASKED = 16  # clients; masks cancel exactly and cost the square of this, so a larger simulation leaves them out


class Aggregator(Protocol):
    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        """`rows` is how many training rows each of the clients has."""

    def combined(self) -> Record | None:
        """What the method's server gets, or None if the round gives nothing."""


def make_aggregator(plan: Plan, down: Record, asked: int) -> Aggregator:
    """`down` is the message that all of the `asked` clients got."""
    assert plan.protection
    return _Summed(plan, down, asked) if plan.protection.rule == "mean" else _Robust(plan.protection, down)


class _Robust:
    def __init__(self, protection: Protection, down: Record) -> None:
        self._protection = protection
        self._down = down
        self._vectors: Vectors | None = None
        self._replies: list[np.ndarray] = []

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        self._vectors = self._vectors or Vectors(replies.row(0))
        self._replies.append(self._vectors.of(replies))

    def combined(self) -> Record | None:
        if self._vectors is None:
            return None
        return robust_mean(self._protection, self._vectors, np.concatenate(self._replies), self._down)


class _Summed:
    def __init__(self, plan: Plan, down: Record, asked: int) -> None:
        assert plan.protection
        self._plan = plan
        self._protection = plan.protection
        self._down = down
        self._asked = asked
        self._summands: Summands | None = None
        if plan.protection.of_clients:  # a round that nobody came to gets its noise too
            self._summands = Summands(plan, Record(**{name: getattr(down, name) for name in plan.method.uplink}), down)
        kind = {"secure-sum": _Masked, "encrypt": _Encrypted, None: _Open}[plan.protection.hiding]
        self._sum = kind(plan.protection, asked)
        self._count = 0

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        self._summands = summands = self._summands or Summands(self._plan, replies.row(0), self._down)
        for client, summand in zip(clients, summands.of(replies, rows), strict=True):
            if self._protection.hiding:
                check_range(summand, self._asked, summands.largest_field(summand), client)
            self._sum.add(summand)
            self._count += 1

    def combined(self) -> Record | None:
        if self._summands is None or (self._protection.hiding and self._count < self._protection.min_members):
            return None
        return self._summands.noised(self._sum.total(self._summands.size))


class _Open:
    def __init__(self, protection: Protection, asked: int) -> None:
        self._total: np.ndarray | float = 0.0

    def add(self, summand: np.ndarray) -> None:
        self._total = self._total + summand

    def total(self, size: int) -> np.ndarray:
        return np.zeros(size) + self._total


class _Masked(_Open):
    def __init__(self, protection: Protection, asked: int) -> None:
        self._protection = protection
        self._is_played = asked <= MOST_MASKED
        self._count = 0
        self._words: list[np.ndarray] = []

    def add(self, summand: np.ndarray) -> None:
        from tailorfed.privacy.secure_sum import to_words

        self._words.append(to_words(summand))
        self._count += 1
        if not self._is_played:
            self._words = [np.sum(self._words, axis=0)]

    def total(self, size: int) -> np.ndarray:
        from tailorfed.privacy.secure_sum import Masker, from_words, routed, unmasked

        if not self._is_played:
            return from_words(self._words[0], self._count)
        members = dict(enumerate(Masker(self._protection) for _ in self._words))
        roster = {seat: member.public for seat, member in members.items()}
        received = routed({seat: member.share(roster) for seat, member in members.items()})
        total = np.sum([member.mask(received[seat], self._words[seat]) for seat, member in members.items()], axis=0)
        given = {seat: member.unmask(members) for seat, member in members.items()}
        return unmasked(self._protection, roster, members, total, given)


class _Encrypted(_Open):
    def __init__(self, protection: Protection, asked: int) -> None:
        from tailorfed.privacy.ckks import EncryptedSum, SecretKey

        self._key = SecretKey()
        self._sum = EncryptedSum()

    def add(self, summand: np.ndarray) -> None:
        self._sum.add(self._key.encrypt(summand))

    def total(self, size: int) -> np.ndarray:
        return self._key.decrypt(self._sum.packed(), size)
