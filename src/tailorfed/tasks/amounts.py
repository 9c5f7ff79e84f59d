"""Counts and amounts, which are never negative. Each is a Tweedie model with a log link, and may have an exposure.

`y` is [rows, 2]: the value, and what the average rate leads one to expect of the row's exposure. Both are in one unit,
about the target's spread. The one output is the logarithm of the row's rate over the average rate.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tailorfed.errors import InputError
from tailorfed.tasks.effects import Effect, Response
from tailorfed.tasks.metric import MeanMetric, Metric
from tailorfed.tasks.regression import MAE, RMSE
from tailorfed.tasks.task import EXPOSURE, Observed, TargetSummary, Task

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_OUTPUT = 12.0  # so that every rate is finite and above 0
_LEAST_MEAN = 1e-3  # in units of `y`
_UNSEEN = 0.05  # stands in for the total of a client that has only zeros, so that its deviance stays finite


def _means(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return y[:, 1] * np.exp(outputs[:, 0].astype(np.float64).clip(-_LARGEST_OUTPUT, _LARGEST_OUTPUT))


def _squared_errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (_means(outputs, y) - y[:, 0]) ** 2


def _absolute_errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.abs(_means(outputs, y) - y[:, 0])


def _deviances(power: float, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    means = _means(outputs, y)
    values = y[:, 0].astype(np.float64)
    ratios = values / means
    if power == 1:
        halves = values * np.log(np.where(ratios > 0, ratios, 1)) - values + means
    elif power == 2:
        halves = ratios - np.log(ratios) - 1
    else:
        halves = means ** (2 - power) * ((ratios ** (2 - power) - 1) / (2 - power) - (ratios - 1)) / (1 - power)
    return 2 * halves.clip(0)


def _metrics(power: float, family: str) -> tuple[Metric, ...]:
    meaning = f"the mean {family} deviance, which weighs an error against the size of the prediction"
    return (
        MeanMetric("deviance", "deviance", meaning, partial(_deviances, power), has_unit=True, unit_power=2 - power),
        MeanMetric(RMSE.name, RMSE.label, RMSE.meaning, _squared_errors, has_unit=True, is_root=True, cap=RMSE.cap),
        MeanMetric(MAE.name, MAE.label, MAE.meaning, _absolute_errors, has_unit=True, cap=MAE.cap),
    )


def _mean(target: TargetSummary) -> float:
    return max(target.target_mean, _LEAST_MEAN * target.target_scale)


def _mean_exposure(target: TargetSummary) -> float:
    return target.beside[EXPOSURE].target_mean if EXPOSURE in target.beside else 1.0


class Count(Task):
    """Predicts how often something happens, by Poisson regression. The expected count grows with the exposure."""

    power: ClassVar[float] = 1.0  # of the mean, with which the variance grows
    ratio_name: ClassVar[str] = "rate ratio"
    metrics = _metrics(power, "Poisson")
    roles = (EXPOSURE,)
    has_truth = True
    stable_step = 0.6

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        columns = values.reshape(len(values), -1).astype(np.float64)
        self.check_values(columns[:, 0], target.target)
        exposures = columns[:, 1] / _mean_exposure(target) if columns.shape[1] > 1 else np.ones(len(columns))
        with np.errstate(all="ignore"):
            y = (np.column_stack([columns[:, 0], exposures * _mean(target)]) / self.unit(target)).astype(np.float32)
        if not (np.isfinite(y).all() and (y[:, 1] > 0).all()):
            raise InputError(f"The values of the target {target.target!r} are too extreme to scale. Change its unit.")
        return y

    def check_values(self, values: np.ndarray, name: str) -> None:
        if (values < 0).any():
            raise InputError(
                f"The target {name!r} has negative values, such as {values.min():g}, which no {self} model takes. "
                f"If that means no value, add --missing '{name}={values.min():g}'. Otherwise use --task regression."
            )

    def decode_targets(self, y: np.ndarray, target: TargetSummary) -> np.ndarray:
        return y[:, 0].astype(np.float64) * self.unit(target)

    def blank_targets(self, rows: int) -> np.ndarray:
        return np.ones((rows, 2), np.float32)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return y[:, 1] * outputs[:, 0].exp() - y[:, 0] * outputs[:, 0]

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(-_LARGEST_OUTPUT, _LARGEST_OUTPUT).exp()

    def outputs_for(self, expected: Tensor) -> Tensor:
        return expected.clamp(min=float(np.exp(-_LARGEST_OUTPUT))).log()

    def truth(self, y: np.ndarray, outputs: int) -> np.ndarray:
        return y[:, :1] / y[:, 1:]

    def truth_weights(self, y: np.ndarray, outputs: int) -> np.ndarray:
        return y[:, 1:] ** (2 - self.power)

    def errors(self, expected: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Pearson's residuals at the models' typical prediction. Their squares follow the deviance."""
        is_known = expected > 0
        logs = np.log(np.where(is_known, expected, 1)).sum(axis=1) / np.maximum(is_known.sum(axis=1), 1)
        weights = self.truth_weights(y, 1) / np.exp(logs).clip(_UNSEEN) ** self.power
        return (expected - self.truth(y, 1)[:, None]) * np.sqrt(weights)[:, None]

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        return self.weighted_naive_outputs(y, np.ones(len(y)), groups, count, outputs)

    def weighted_naive_outputs(
        self, y: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int, outputs: int
    ) -> np.ndarray:
        weights = weights * self.truth_weights(y, 1)[:, 0]
        sizes = np.bincount(groups, weights, count)
        rates = np.bincount(groups, weights * self.truth(y, 1)[:, 0], count) / sizes
        return np.log(np.where(rates > 0, rates, np.minimum(_UNSEEN / sizes, 0.5)))[:, None]

    def unit(self, target: TargetSummary) -> float:
        return max(target.target_scale, _mean(target))

    def observed(self, y: np.ndarray, target: TargetSummary, outputs: np.ndarray | None = None) -> list[Observed]:
        predicted = None if outputs is None else _means(outputs, y) * self.unit(target)
        return [observed._replace(predicted=predicted) for observed in super().observed(y, target)]

    def describe_naive(self, metric: Metric) -> str:
        return "mean rate"

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        def response(y: np.ndarray) -> Response:
            return Response(y[:, 0], exposure=y[:, 1])

        return (Effect(self.ratio_name, repr(target.target), "log", lambda out: out[:, 0], response, self.power),)

    def describe_explained(self, target: TargetSummary) -> str:
        per = f" for one unit of {target.beside[EXPOSURE].target!r}" if EXPOSURE in target.beside else ""
        return super().describe_explained(target) + per

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        """Returns the expected value for one unit of exposure."""
        return self.expected(outputs) * (_mean(target) / _mean_exposure(target))


class Amount(Count):
    """Predicts the mean of an amount with a long tail, such as a cost, which may be 0."""

    power = 1.5
    ratio_name = "ratio of means"
    metrics = _metrics(power, "Tweedie")

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        root = y[:, 1].sqrt() * (0.5 * outputs[:, 0]).exp()
        return 2 * (y[:, 0] / root + root)

    def describe_naive(self, metric: Metric) -> str:
        return "mean"


class Gamma(Amount):
    """Predicts the mean of an amount that is always above 0, by Gamma regression."""

    power = 2.0
    metrics = _metrics(power, "Gamma")

    def check_values(self, values: np.ndarray, name: str) -> None:
        super().check_values(values, name)
        if (values == 0).any():
            raise InputError(f"The target {name!r} is 0 in some rows, but a Gamma model needs more. Use --task amount.")

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return y[:, 0] / y[:, 1] * (-outputs[:, 0]).exp() + outputs[:, 0]


COUNT: Task = Count()
AMOUNT: Task = Amount()
GAMMA: Task = Gamma()
