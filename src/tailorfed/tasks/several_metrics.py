"""Scores of several outcomes, each on the rows that have it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tailorfed.tasks.metric import MeanMetric, Metric, group_means
from tailorfed.tasks.task import Task
from tailorfed.tasks.weighted import as_targets

_FEWEST_ROWS = 5  # with an outcome. Fewer get no score of their own, which would describe them


@dataclass(frozen=True)
class Place:
    """Where one outcome is among a model's outputs and in `y`. Its last column there says whether the row has it."""

    task: Task
    outputs: slice
    columns: slice

    @property
    def width(self) -> int:
        return int(self.outputs.stop - self.outputs.start)

    def is_known(self, y: np.ndarray) -> np.ndarray:
        return y[:, self.columns.stop] > 0

    def targets(self, y: np.ndarray) -> np.ndarray:
        return as_targets(self.task, y[:, self.columns])


@dataclass(frozen=True)
class Term:
    """One outcome's metric. `unit` multiplies its scores."""

    place: Place
    metric: Metric
    unit: float = 1.0

    def rows(self, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """Returns the rows that have the outcome, in the groups where those are many enough, or all."""
        is_known = self.place.is_known(y)
        known = np.bincount(groups, is_known, count)
        is_scored = (known >= _FEWEST_ROWS) | (known == np.bincount(groups, minlength=count))
        return np.flatnonzero(is_known & is_scored[groups])

    def of(self, rows: np.ndarray, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs[rows, self.place.outputs], self.place.targets(y[rows])

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """Returns `Metric.contributions` for all rows. One without the outcome has no part in the error."""
        rows = self.rows(y, groups, count)
        if not len(rows):
            return np.full(len(y), np.nan)
        its_outputs, its_y = self.of(rows, outputs, y)
        values = self.metric.contributions(its_outputs, its_y, groups[rows], count)
        weights = np.zeros(len(y))
        weights[rows] = self.metric.row_weights(its_y)
        scores = group_means(values, groups[rows], count, weights[rows])[groups]
        deviations = np.zeros(len(y))
        deviations[rows] = (values - scores[rows]) * weights[rows] / group_means(weights, groups, count)[groups[rows]]
        if isinstance(self.metric, MeanMetric) and self.metric.is_root:
            scores = np.sqrt(scores)
            deviations /= np.maximum(2 * scores, 1e-12)
        return self.unit * (scores + deviations)


def _mean_of_known(values: list[np.ndarray]) -> np.ndarray:
    known = np.isfinite(values).sum(axis=0)
    return np.where(known > 0, np.nansum(values, axis=0) / np.maximum(known, 1), np.nan)


@dataclass(frozen=True)
class OverOutcomes(Metric):
    """The mean of the outcomes' scores. Its sums are, for each outcome, the rows that have it and its metric's sums."""

    terms: tuple[Term, ...] = field(kw_only=True)

    def by_group(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        scores = [np.full(count, np.nan)]
        for term in self.terms:
            if len(rows := term.rows(y, groups, count)):
                scores.append(term.unit * term.metric.by_group(*term.of(rows, outputs, y), groups[rows], count))
        return _mean_of_known(scores)

    def sums_size(self, outputs: int) -> int:
        return sum(1 + term.metric.sums_size(term.place.width) for term in self.terms)

    def _parts(self, sums: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        start = 0
        for term in self.terms:
            end = start + 1 + term.metric.sums_size(term.place.width)
            yield term, sums[start:end]
            start = end

    def sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.sums_size(0))
        for term, part in self._parts(sums):
            if len(rows := term.rows(y, np.zeros(len(y), np.int64), 1)):
                part[:] = len(rows), *term.metric.sums(*term.of(rows, outputs, y))
        return sums

    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        scores = []
        for term, part in self._parts(sums):
            known = round(float(part[0]))
            if known > 0 and (score := term.metric.from_sums(part[1:], known)) is not None:
                scores.append(term.unit * score)
        return float(np.mean(scores)) if scores else None

    def counts_among(self, sums: np.ndarray) -> np.ndarray:
        return np.concatenate([[part[0], *term.metric.counts_among(part[1:])] for term, part in self._parts(sums)])

    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        return all(
            not part[0] or one.metric.are_possible(part[1:], part[0], math.inf) for one, part in self._parts(sums)
        )

    @property
    def sensitivity(self) -> float:
        return math.hypot(*(math.hypot(1, term.metric.sensitivity) for term in self.terms))

    def capped_sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.sums_size(0))
        for term, part in self._parts(sums):
            if len(rows := np.flatnonzero(term.place.is_known(y))):
                part[:] = len(rows), *term.metric.capped_sums(*term.of(rows, outputs, y))
        return sums

    def repaired_sums(self, noisy: np.ndarray, rows: float) -> np.ndarray:
        sums = noisy.copy()
        for term, part in self._parts(sums):
            known = float(np.rint(part[0]).clip(0, rows))
            part[:] = known, *term.metric.repaired_sums(part[1:], known)
        return sums

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return _mean_of_known([term.contributions(outputs, y, groups, count) for term in self.terms])

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """The outcomes' imaginary rows are taken to be independent of each other."""
        squares = [np.full(count, np.nan)]
        sizes = np.bincount(groups, minlength=count)
        for term in self.terms:
            if len(rows := term.rows(y, groups, count)):
                its_outputs, its_y = term.of(rows, outputs, y)
                its_baseline = baseline[rows, term.place.outputs]
                found = term.metric.imaginary_squares(its_outputs, its_baseline, its_y, groups[rows], count)
                is_scored = np.isfinite(term.metric.by_group(its_outputs, its_y, groups[rows], count))
                known = np.bincount(groups[rows], minlength=count) * is_scored
                squares.append(np.where(known > 0, found * (term.unit * sizes / np.maximum(known, 1)) ** 2, np.nan))
        return _mean_of_known(squares) / np.maximum(np.isfinite(squares).sum(axis=0), 1)
