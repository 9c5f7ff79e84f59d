"""A task of your own, in one file: counts, such as visits in a year, learned by Poisson regression.

    tailorfed run visits.csv --client clinic --target visits --task own_task.py:Poisson

In a team the initiator gives the same --task to `tailorfed team create`, and each member to `tailorfed join`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy
from torch import Tensor

from tailorfed import InputError
from tailorfed.tasks import MeanMetric, Metric, TargetSummary, Task, group_means


def deviances(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    rates = np.exp(outputs[:, 0].astype(np.float64))
    return 2 * (xlogy(y, y / rates) - y + rates)


def misses(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.abs(np.exp(outputs[:, 0].astype(np.float64)) - y)


class Poisson(Task):
    """The model gives the logarithm of a rate. Counts are divided by their mean, so that training starts near it."""

    metrics = (
        MeanMetric("deviance", "Poisson deviance", "how unlikely the true counts were", deviances, has_unit=True),
        MeanMetric("mae", "MAE", "the average error in the count", misses, has_unit=True),
    )

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        if (values < 0).any():
            raise InputError(f"The target {target.target!r} has a negative value, and counts cannot. Correct it.")
        return (values / target.target_mean).astype(np.float32)

    def decode_targets(self, y: np.ndarray, target: TargetSummary) -> np.ndarray:
        return y * target.target_mean

    def unit(self, target: TargetSummary) -> float:
        return target.target_mean

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs[:, 0].exp() - y * outputs[:, 0]

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.exp()

    def outputs_for(self, expected: Tensor) -> Tensor:
        return expected.clamp(min=1e-12).log()

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        """Each client's mean, kept above zero."""
        return np.log(np.maximum(group_means(y, groups, count), 0.01))[:, None]

    def describe_naive(self, metric: Metric) -> str:
        return "mean count"

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        return outputs.exp() * target.target_mean

    def prediction_columns(self, values: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        return {"prediction": values[:, 0], "p_zero": np.exp(-values[:, 0])}
