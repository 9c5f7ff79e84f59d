"""The contract of a metric: a score that can be computed from sums, so that no row has to leave its site.

`outputs` are a model's outputs, [rows, outputs], and `y` the encoded targets. Scores here are in the units of `y`.
Where rows are scored in `count` groups, such as clients, row i belongs to `groups[i]`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from tailorfed.errors import InputError

_ROUNDING = 1e-6


def group_means(values: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns the mean of the values in each group, and NaN for a group without rows.

    Args:
        values: One number for each row.
        groups: Each row's group, from 0.
        count: The number of groups.
        weights: Each row's weight. By default they are equal.

    Examples:
        >>> group_means(np.array([1.0, 3.0, 5.0]), np.array([0, 0, 2]), 3).tolist()
        [2.0, nan, 5.0]
    """
    totals = np.bincount(groups, values if weights is None else values * weights, count)
    sizes = np.bincount(groups, weights, count)
    return np.divide(totals, sizes, out=np.full(count, np.nan), where=sizes > 0)


@dataclass(frozen=True)
class Metric(ABC):
    """A score of predictions. Most metrics are a `MeanMetric`.

    Args:
        name: What `--metric` and the results call it.
        label: What a report calls it.
        meaning: A phrase that explains it to the reader of a report.
        higher_is_better: Its direction.
        is_share: Whether it lies between 0 and 1.
        is_signed: Whether it can be negative, as a log likelihood can.
        has_unit: Whether it is in the target's units, so that `Task.unit` multiplies it.
        unit_power: The power of the target's unit that it then has.
        sees_only_order: Whether it ignores calibration. Then the loss selects the best round.
        is_percent: Whether a report writes it as a percentage.
        decimals: How many a report writes. By default that follows the size of the scores.
    """

    name: str
    label: str
    meaning: str
    _: KW_ONLY
    higher_is_better: bool = False
    is_share: bool = False
    is_signed: bool = False
    has_unit: bool = False
    unit_power: float = 1.0
    sees_only_order: bool = False
    is_percent: bool = False
    decimals: int | None = None

    # Whether its sums count the rows of each class, however rare. Then a team sends them only if it chose the metric.
    counts_classes: ClassVar[bool] = False

    @property
    def sign(self) -> int:
        """The factor that turns a difference of scores into a gain."""
        return 1 if self.higher_is_better else -1

    def merit(self, score: float | None, loss: float | None) -> tuple[float, float]:
        """Returns a key that orders the rounds of a run. Higher is better, and the loss breaks ties."""
        if self.sees_only_order:  # a barely trained model can order the rows well, with useless probabilities
            return 1.0, -(loss or 0.0)
        return self.sign * (score or 0.0), -(loss or 0.0)

    # Scores of rows that are at hand

    def row_weights(self, y: np.ndarray) -> np.ndarray:
        """Returns the weight of each row in the mean of its `contributions`."""
        return np.ones(len(y))

    @abstractmethod
    def by_group(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """Returns each group's score, and NaN where it is undefined."""

    def score(self, outputs: np.ndarray, y: np.ndarray) -> float | None:
        """Returns the score of one or more rows together, or None if it is undefined."""
        score = float(self.by_group(outputs, y, np.zeros(len(y), np.int64), 1)[0])
        return None if math.isnan(score) else score

    # Scores from sums

    @abstractmethod
    def sums_size(self, outputs: int) -> int:
        """Returns the length of `sums` for a model with so many outputs."""

    @abstractmethod
    def sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns numbers that add up across sites, for one or more rows."""

    @abstractmethod
    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        """Returns the score of the rows whose sums were added. Sums in fixed point may be slightly off."""

    @abstractmethod
    def counts_among(self, sums: np.ndarray) -> np.ndarray:
        """Returns those of the sums that count rows, and so must be whole."""

    @abstractmethod
    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        """Returns whether so many rows, with that summed loss, could have given these sums."""

    # Sums under row-level privacy. By default nothing is sent.

    @property
    def sensitivity(self) -> float:
        """The largest Euclidean distance by which adding or removing one row moves `capped_sums`."""
        return 0.0

    def capped_sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns sums in which each row's part is limited."""
        return np.zeros(self.sums_size(outputs.shape[1]))

    def repaired_sums(self, noisy: np.ndarray, rows: float) -> np.ndarray:
        """Brings capped sums with noise on them back into the range that rows can give."""
        return np.zeros_like(noisy)

    # Intervals

    @abstractmethod
    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """Returns a value for each row. Their mean in a group is its score, and their spread gives its error.

        They are NaN in a group that has no score.
        """

    @abstractmethod
    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """Returns, for each group, the squared gain that one more row might contribute.

        A small test set easily misses the rows on which two models disagree, and a textbook interval then shrinks to
        nothing. So every interval also counts two imaginary people, one in favour of each model.
        """


@dataclass(frozen=True)
class MeanMetric(Metric):
    """The mean of one value for each row, or the root of that mean.

    Args:
        of_rows: From outputs and encoded targets to a value for each row.
        cap: The most that one row counts for under row-level privacy.
        is_root: Whether the score is the square root of the mean.
        is_binary: Whether each row's value is 0 or 1.

    Examples:
        >>> bias = MeanMetric("miss", "miss", "the mean error", lambda outputs, y: abs(outputs[:, 0] - y))
        >>> bias.score(np.array([[1.0], [4.0]]), np.array([2.0, 2.0]))
        1.5
    """

    of_rows: Callable[[np.ndarray, np.ndarray], np.ndarray]
    _: KW_ONLY
    cap: float = 4.0
    is_root: bool = False
    is_binary: bool = False

    def row_values(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns what the metric averages, in double precision."""
        values = np.asarray(self.of_rows(outputs, y), np.float64)
        if values.shape != (len(y),):
            raise InputError(f"The metric {self.name!r} must give one value for each row, not {values.shape}.")
        if not self.is_signed and values.min(initial=0) < 0:
            if values.min() < -_ROUNDING * max(values.max(), 1):
                raise InputError(
                    f"The metric {self.name!r} gives a row a negative value. If it may, add is_signed=True."
                )
            return values.clip(0)
        return values

    def of_mean(self, mean: np.ndarray | float) -> np.ndarray:
        """Turns means of `row_values` into scores."""
        return np.sqrt(mean) if self.is_root else np.asarray(mean)

    def by_group(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return self.of_mean(group_means(self.row_values(outputs, y), groups, count))

    def score(self, outputs: np.ndarray, y: np.ndarray) -> float | None:
        return float(self.of_mean(self.row_values(outputs, y).mean()))

    def sums_size(self, outputs: int) -> int:
        return 1

    def sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.row_values(outputs, y).sum(keepdims=True)

    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        total = float(sums[0])
        if self.is_signed:
            return total / rows
        mean = max(round(total) if self.is_binary else total, 0.0) / rows
        return math.sqrt(mean) if self.is_root else mean

    def counts_among(self, sums: np.ndarray) -> np.ndarray:
        return sums if self.is_binary else sums[:0]

    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        return not self.is_share or bool(sums[0] <= 1.001 * rows)

    @property
    def sensitivity(self) -> float:
        return self.cap

    @property
    def _floor(self) -> float:
        return -self.cap if self.is_signed else 0.0

    def capped_sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(self.row_values(outputs, y), nan=self.cap)
        return values.clip(self._floor, self.cap).sum(keepdims=True)

    def repaired_sums(self, noisy: np.ndarray, rows: float) -> np.ndarray:
        return noisy.clip(self._floor * rows, self.cap * rows)

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return self.row_values(outputs, y)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """By default the imaginary row's gain is as large as that of a typical real one."""
        if self.is_binary:
            return np.ones(count)
        return group_means((self.row_values(outputs, y) - self.row_values(baseline, y)) ** 2, groups, count)


@dataclass(frozen=True)
class SiteMetric(Metric):
    """A score that compares rows with each other, as AUC does. A team's is the mean of its members', by their rows.

    Ranking one member's rows against another's would need counts by band of the score, which describe single people
    where an outcome is rare. Where all rows are at hand, as in a simulation, the score is the exact pooled one.
    A subclass gives `influences` and `imaginary_squares`. To serve rows with weights it also gives
    `weighted_influences`, which takes those as one more argument.
    """

    @abstractmethod
    def influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each group's score (NaN where it is undefined), and each row's part in that score's error."""

    def by_group(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return self.influences(outputs, y, groups, count)[0]

    def sums_size(self, outputs: int) -> int:
        return 2

    def sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The rows, if they have a score, and the rows times the score."""
        score = self.score(outputs, y)
        if score is None:
            return np.zeros(2)
        return np.array([len(y), len(y) * (min(score, 1) if self.is_share else score)], np.float64)

    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        scored_rows = round(float(sums[0]))
        return float(sums[1]) / scored_rows if scored_rows > 0 else None

    def counts_among(self, sums: np.ndarray) -> np.ndarray:
        return sums[:1]

    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        return not self.is_share or bool(sums[1] <= sums[0])

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return contributions_of(*self.influences(outputs, y, groups, count), groups)


def contributions_of(scores: np.ndarray, influences: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns `Metric.contributions`, from each group's score and each row's part in its error."""
    sizes = np.bincount(groups, minlength=len(scores))[groups]
    return scores[groups] + np.sqrt(sizes * (sizes - 1.0)) * influences
