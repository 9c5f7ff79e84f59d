"""Records whose rows a client answers for, and rounds its counts so that none describes a few people."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

CROWD = 10  # members, among whom one's share of a total cannot be told
RESOLUTION = 2.0**-30  # of an answer, so that answers add up exactly in any order

# Private selection of names: from the column, each name's rows, whether it is the target and the number of columns.
Select = Callable[[str, np.ndarray, bool, int], np.ndarray]


@dataclass(frozen=True)
class Policy:
    """The rules on what a client shares."""

    members: int
    fewest: int
    may_pool: bool = True  # False for a member that asks for more than its team does
    select: Select | None = None  # under row-level privacy, where noise takes the place of rounding
    secret: bytes = b""  # keys the hashes of names
    share: float = 1.0  # of the members, that these answers are for. 0 where they could be read by themselves

    @property
    def can_pool(self) -> bool:
        return self.may_pool and self.members > 1

    def pools(self, people: np.ndarray) -> np.ndarray:
        """Returns which clients add exact counts to the hidden sum where `pooling` finds that safe.

        Rounding at home would leave nothing of a tiny client, and little of what is spread over many clients.
        """
        return self.can_pool & (self.is_tiny(people) | (self.members >= CROWD))

    def is_tiny(self, people: np.ndarray) -> np.ndarray:
        return people < 2 * self.fewest


@dataclass(frozen=True)
class Cohort:
    """The rows of one client or, in a simulation, of all at once. No computation mixes clients."""

    client: np.ndarray  # for each row
    person: np.ndarray | None  # for each row, and never the same in two clients. None where each row is a person
    step: np.ndarray  # for each client, what its counts are multiples of
    policy: Policy
    weight: float = 1.0  # of a row in sums; less for the samples of a window
    is_rounded: bool = False  # it was found not to be safe for all to pool

    @classmethod
    def of(cls, client: np.ndarray, people: np.ndarray | None, policy: Policy, weight: float = 1.0) -> Cohort:
        """Makes the cohort of these rows. The numbers of `people` may start again at each client."""
        clients = int(client.max(initial=0)) + 1
        person = None if people is None else pair_codes(client, pd.factorize(people)[0])
        cohort = cls(client, person, np.ones(clients, dtype=np.int64), policy, weight)
        if policy.select:
            return cohort
        return replace(cohort, step=np.where(policy.pools(cohort.people()), 1, policy.fewest))

    @property
    def clients(self) -> int:
        return len(self.step)

    @property
    def is_noisy(self) -> bool:
        return self.policy.select is not None

    @property
    def is_tiny(self) -> np.ndarray:
        return self.policy.is_tiny(self.people())

    def rounded(self, but_tiny: bool) -> Cohort:
        """Returns a copy in which no client pools, or only the tiny ones do."""
        return replace(self, step=np.where(but_tiny & self.is_tiny, self.step, self.policy.fewest), is_rounded=True)

    def with_single_people(self, is_single: np.ndarray) -> Cohort:
        """Returns a copy in which each of these clients counts as one person."""
        if not is_single.any():
            return self
        person = np.arange(len(self.client)) if self.person is None else self.person
        person = np.where(is_single[self.client], len(person) + self.client, person)
        return replace(self, person=person, step=np.where(is_single & self.policy.can_pool, 1, self.step))

    def rows(self, among: np.ndarray) -> np.ndarray:
        """Returns how many of these rows each client has."""
        return np.bincount(self.client[among], minlength=self.clients)

    def people(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns how many people each client has among these rows."""
        client = self.client[among]
        if self.person is not None:
            client = client[firsts(self.person[among])]
        return np.bincount(client, minlength=self.clients)

    def people_by(self, rows: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each pair of a client and a cell that occurs, and its people.

        `cells` has an entry for each of `rows`.
        """
        if self.person is not None:
            once = firsts(pair_codes(self.person[rows], cells))
            rows = rows[once]
            cells = cells[once]
        client = self.client[rows]
        pairs = pair_codes(client, cells)
        first = firsts(pairs)
        return client[first], cells[first], np.bincount(pairs)

    def total_rounded_down(self, counts: np.ndarray) -> float:
        """Returns the total of each client's count, rounded down."""
        return float((counts - counts % self.step).sum())

    def total_rounded_up(self, counts: np.ndarray) -> float:
        """Returns the total of each client's count, rounded up."""
        return float((counts + -counts % self.step).sum())

    def presence_losses(self, present: np.ndarray) -> np.ndarray:
        """Returns for each client that pools the people whom rounding would leave out of `presence` altogether."""
        counts = np.array([self.people(present), self.people(~present)])
        return (counts * (counts < self.policy.fewest)).sum(axis=0) * (self.step == 1)

    def presence(self, present: np.ndarray) -> np.ndarray:
        return np.array([self.total_rounded_down(self.people(present)), self.total_rounded_down(self.people(~present))])


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers the distinct pairs of two codes in the order in which they come."""
    return pd.factorize(first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second)[0]


def firsts(codes: np.ndarray) -> np.ndarray:
    """Returns where each code comes for the first time."""
    return np.flatnonzero(~pd.Index(codes).duplicated())


def exact(values: np.ndarray) -> np.ndarray:
    """Rounds values to `RESOLUTION`, so that they add up exactly."""
    return np.rint(values / RESOLUTION) * RESOLUTION
