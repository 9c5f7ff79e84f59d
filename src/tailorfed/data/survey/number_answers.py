"""The clients' answers about a column of numbers or dates."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from tailorfed.data.owners import sorted_by_group
from tailorfed.data.survey.cohort import Cohort, exact, firsts, pair_codes
from tailorfed.data.survey.magnitudes import FEWEST_VOTING, magnitude_of, vote
from tailorfed.data.survey.pooling import blinded_losses
from tailorfed.data.survey.questions import MOST_ANGLE, Angles, Losses, Moments

_WHOLE = 2**20  # a person's weight, in whole numbers so that running sums are exact


class NumberAnswers:
    """Answers about numbers. `values` has an entry for each row of the cohort, with NaN where it is missing.

    A client that applies the small-cell rule itself puts its people in order and into groups of `step`. A group counts
    in the range of its middle person. So the most extreme values never show, whatever ranges are asked for.
    """

    def __init__(self, values: np.ndarray, cohort: Cohort) -> None:
        self._cohort = cohort
        self._given = values
        self._is_missing = np.isnan(values)
        self._values = values.astype(np.float64)
        self._hide_the_few()

    def rounded(self, but_tiny: bool) -> NumberAnswers:
        cohort = self._cohort.rounded(but_tiny)
        return self if (cohort.step == self._cohort.step).all() else NumberAnswers(self._given, cohort)

    def losses(self, part: Losses) -> np.ndarray:
        """Answers `Losses`. A tiny client's people make one group at most, so its counts by range are all but lost."""
        cohort = self._cohort
        present = ~self._is_missing
        hidden = cohort.people(present & (self.rounded(but_tiny=False)._values != self._given))
        of_counts = np.where(cohort.is_tiny, cohort.people(present), hidden)
        lost = np.array([hidden, of_counts, cohort.presence_losses(present)])
        return blinded_losses(lost * (cohort.step == 1), part, cohort)

    def _hide_the_few(self) -> None:
        """Hides a column that few people have, and the few people who differ in a column that is else constant."""
        cohort = self._cohort
        values = self._values
        if (cohort.step == 1).all():
            return
        clients = np.flatnonzero((cohort.rows(~self._is_missing) > 0) & (cohort.step > 1))
        middle = np.full(cohort.clients, np.nan)
        middle[clients] = self._quantiles(clients, np.full(len(clients), 0.5))
        is_middle = values == middle[cohort.client]
        is_flat = (cohort.people(~is_middle & ~self._is_missing) < cohort.step) & (cohort.step > 1)
        shown = np.where(cohort.people(is_middle) < cohort.step, np.nan, middle)
        changed = is_flat[cohort.client] & ~self._is_missing & (values != shown[cohort.client])
        if changed.any():
            values[changed] = shown[cohort.client[changed]]
            del self._in_order

    def _shares(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a row for each distinct value of each person, and its part of that person's weight."""
        person = self._cohort.person
        if person is None:
            return rows, np.full(len(rows), _WHOLE)
        rows = rows[firsts(pair_codes(person[rows], pd.factorize(self._values[rows])[0]))]
        return rows, np.maximum(np.rint(_WHOLE / np.bincount(person[rows])[person[rows]]), 1).astype(np.int64)

    @cached_property
    def _in_order(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sorted values of the clients that group their people, the running weight, and each client's weight."""
        cohort = self._cohort
        rows, weights = self._shares(np.flatnonzero(~np.isnan(self._values) & (cohort.step > 1)[cohort.client]))
        order = sorted_by_group(cohort.client[rows], np.argsort(self._values[rows]))
        totals = np.bincount(cohort.client[rows], weights, cohort.clients).astype(np.int64)
        return self._values[rows[order]], np.cumsum(weights[order]), totals

    def _quantiles(self, clients: np.ndarray, shares: np.ndarray) -> np.ndarray:
        values, running, totals = self._in_order
        ranks = (np.cumsum(totals) - totals)[clients] + (shares * totals[clients]).astype(np.int64)
        return values[np.searchsorted(running, ranks, side="right")]

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Values, and the people that each stands for. Ranges are counted from these alone."""
        cohort = self._cohort
        present = ~np.isnan(self._values)
        if cohort.is_noisy:
            return self._values[present], np.full(present.sum(), exact(np.array(cohort.weight)))
        rows, weights = self._shares(np.flatnonzero(present & (cohort.step == 1)[cohort.client]))
        groups = np.where(cohort.step > 1, cohort.people(present) // cohort.step, 0)
        clients = np.repeat(np.arange(cohort.clients), groups)
        places = np.arange(len(clients)) - (np.cumsum(groups) - groups)[clients]
        middles = self._quantiles(clients, (places + 0.5) / groups[clients])
        return np.concatenate([self._values[rows], middles]), np.concatenate([weights / _WHOLE, cohort.step[clients]])

    def presence(self) -> np.ndarray:
        return self._cohort.presence(~self._is_missing)

    def habits(self) -> np.ndarray:
        cohort = self._cohort
        rows = np.flatnonzero(~np.isnan(self._values))
        values = self._values[rows]
        client = cohort.client[rows]
        counts = cohort.rows(rows)
        distinct = cohort.rows(rows[firsts(pair_codes(client, pd.factorize(values)[0]))])
        falls = cohort.rows(rows[1:][(np.diff(values) <= 0) & (np.diff(client) == 0)])
        fractions = cohort.rows(rows[values != np.floor(values)])
        rounded_rows = counts - counts % cohort.step
        steps = np.maximum(rounded_rows - 1, 0).sum()
        rounded_up = [cohort.total_rounded_up(each) for each in (counts - distinct, falls, fractions)]
        return np.array([rounded_rows.sum(), steps, *rounded_up, 0], dtype=np.float64)

    def ranges(self, edges: np.ndarray) -> np.ndarray:
        values, people = self.points
        return np.bincount(range_of(values, edges), people, len(edges) - 1)

    def moments(self, part: Moments) -> np.ndarray:
        cohort = self._cohort
        present = ~np.isnan(self._values)
        values = self._values[present]
        client = cohort.client[present]
        with np.errstate(over="ignore"):
            bent = values if part.knee is None else np.arcsinh(values / part.knee)
            z = np.clip((bent - part.center) / part.radius, part.low, part.high)
        rows = cohort.rows(present)
        sums = np.array([rows, np.bincount(client, z, cohort.clients), np.bincount(client, z * z, cohort.clients)])
        # A few empty cells count as average, or the team's rows less this count would show them.
        few = np.where(cohort.people(self._is_missing) < cohort.step, cohort.rows(self._is_missing), 0)
        return exact(sums * ((rows + few) / np.maximum(rows, 1) * cohort.weight)).sum(axis=1)

    def angles(self, part: Angles) -> np.ndarray:
        values = self._values[~np.isnan(self._values)]
        with np.errstate(over="ignore"):
            bent = values if part.knee is None else np.arcsinh(values / part.knee)
            angles = np.clip((bent - part.center) / part.radius, -MOST_ANGLE, MOST_ANGLE)
        return exact(np.array([np.cos(angles).sum(), np.sin(angles).sum()]) * self._cohort.weight)

    def magnitudes(self) -> np.ndarray:
        cohort = self._cohort
        is_sized = ~np.isnan(self._values) & (self._values != 0)
        is_voting = cohort.people(is_sized) >= max(FEWEST_VOTING, cohort.policy.fewest)
        order = np.argsort(cohort.client, kind="stable")
        by_client = np.split(self._values[order], np.cumsum(cohort.rows(order))[:-1])
        return sum((vote(magnitude_of(by_client[client])) for client in np.flatnonzero(is_voting)), vote(None))


def range_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Returns each value's range. A range holds its lower edge, and what lies outside counts in the nearest."""
    return np.searchsorted(edges[1:-1], values, side="right")
