"""Noise for all that a client tells beside its updates, under row-level privacy.

Each figure is a Gaussian mechanism. Their Renyi divergences add up, so each gets a share of the budget
(`accounting.SHARES`), and training gets the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import ndtri

from tailorfed.core.plan import Plan
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.privacy import accounting, randomness
from tailorfed.privacy.accounting import SHARES

_LARGEST_POWER = 64  # of two, by which the rows' squared lengths are counted
_CLEAR = 4.0  # standard deviations of noise, above which a count is believed

# Takes a figure's name, its share of the budget, and the figure with new noise. Returns what may be told.
Ledger = Callable[[str, float, np.ndarray], np.ndarray]


def _no_ledger(name: str, share: float, noised: np.ndarray) -> np.ndarray:
    return noised


@dataclass(frozen=True)
class RowNoise:
    """One client's noise. A member gives its `ledger`; a simulation asks each question once and needs none."""

    epsilon: float
    delta: float
    ledger: Ledger = _no_ledger

    def deviation(self, share: float) -> float:
        """The standard deviation of the noise on figures that one row moves by a length of 1."""
        return accounting.whole_noise(self.epsilon, self.delta) / math.sqrt(share)

    def noised(self, name: str, exact: np.ndarray, sensitivity: float, share: float) -> np.ndarray:
        """`sensitivity` is the furthest that adding or removing one row can move `exact`."""
        if not (0 < share <= 1 and 1e-9 < sensitivity < math.inf):
            raise ValueError("a noised figure needs a share of the budget, and a bound on what one row adds")
        exact = np.asarray(exact, np.float64)
        noise = randomness.gaussian(exact.size).reshape(exact.shape) * sensitivity * self.deviation(share)
        return self.ledger(name, share, exact + noise)

    def rows(self, train: int, val: int, test: int) -> tuple[int, int, int]:
        """The three counts. The first is at least 1, since training divides by it."""
        counts = self.noised("row counts", np.array([train, val, test]), 1, SHARES["row counts"]).tolist()
        return max(round(counts[0]), 1), max(round(counts[1]), 0), max(round(counts[2]), 0)

    def select(self, column: str, counts: np.ndarray, is_target: bool, columns: int) -> np.ndarray:
        """Marks the names that may be told, of those that so many rows have. `columns` input columns are asked.

        That a name exists is itself a fact about a row. So it must clear a threshold which a name of one row, in the
        target or in any column, passes only with the chance that `accounting.NAMING_DELTA` sets aside.
        """
        share = SHARES["classes"] if is_target else SHARES["categories"] / columns
        chance = self.delta * accounting.NAMING_DELTA / (2 if is_target else 2 * columns)
        threshold = max(1 - ndtri(chance) * self.deviation(share), FEWEST_PEOPLE)
        return self.noised(f"names in {column}", counts, 1, share) > threshold

    def steepness(self, x: np.ndarray, batch_size: int) -> float | None:
        """About the largest eigenvalue of x'x / n for a batch, with 1 for the bias. None where noise drowns it.

        It is the usual squared length of a row, times the part of that which lies along the commonest direction.
        """
        if x.dtype.kind != "f":
            return None
        flat = x.reshape(len(x), math.prod(x.shape[1:]))
        lengths = np.einsum("ij,ij->i", flat, flat, dtype=np.float64) + 1
        powers = np.minimum(np.rint(np.log2(lengths)), _LARGEST_POWER).astype(int)
        exact = np.append(np.bincount(powers, minlength=_LARGEST_POWER + 1), _alignment(flat, lengths))
        share, sensitivity = SHARES["size of inputs"], math.sqrt(2)  # a row adds 1 to a count, and up to 1 to the last
        told = self.noised("size of inputs", exact, sensitivity, share)
        counts = np.where(told[:-1] > _CLEAR * sensitivity * self.deviation(share), told[:-1], 0)
        if not counts.any():
            return None
        usual = 2 ** np.average(np.arange(len(counts)), weights=counts)
        along = min(max(told[-1], 0) / counts.sum() + 1 / batch_size, 1)
        return float(max(usual * along, 1))


def _alignment(flat: np.ndarray, lengths: np.ndarray) -> float:
    """The largest eigenvalue of the sum of u u' over the rows, where u is a row with a 1 appended, at length 1."""
    if not len(flat):
        return 0.0

    def times(vector: np.ndarray) -> np.ndarray:
        weights = (flat @ vector[:-1].astype(flat.dtype) + vector[-1]) / lengths
        return np.append(weights.astype(flat.dtype) @ flat, weights.sum())

    size = flat.shape[1] + 1
    operator = LinearOperator((size, size), times, dtype=np.float64)
    return float(eigsh(operator, k=1, tol=1e-6, return_eigenvectors=False)[0])


def survey_noise(epsilon: float, delta: float, members: int = 1) -> float:
    """The noise in the sum of the members' answers, for a question of sensitivity 1 that is the whole survey."""
    return RowNoise(epsilon, delta).deviation(SHARES["survey"]) * math.sqrt(members)


def with_noisy_rows(plan: Plan, sizes: np.ndarray) -> Plan:
    """A simulation's plan, in which clients go by noised counts of their training rows, as members do."""
    if not (plan.protection and (budget := plan.protection.of_rows)):
        return plan
    noise = RowNoise(budget.epsilon, budget.delta)
    counts = [noise.rows(size, 0, 0)[0] for size in sizes.tolist()]
    return replace(with_rows(plan, counts), problem=replace(plan.problem, rows=sum(counts)))


def with_rows(plan: Plan, counts: list[int]) -> Plan:
    """The plan, with the counts that its clients' samples, steps and weights go by."""
    if not (plan.protection and (budget := plan.protection.of_rows)):
        return plan
    return replace(plan, protection=replace(plan.protection, budget=replace(budget, rows=tuple(counts))))
