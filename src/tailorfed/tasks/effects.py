"""What the coefficients of a task's linear model mean, and the likelihood that gives them intervals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Link = Literal["identity", "logit", "log", "hazard"]


@dataclass(frozen=True)
class Response:
    """One outcome of some rows, as a statistical model takes it."""

    values: np.ndarray  # 0 or 1 under the links "logit" and "hazard"; NaN where a row does not count
    exposure: np.ndarray | None = None  # under "log" it multiplies the mean, and under "hazard" it is the time
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Effect:
    """One linear predictor of a task.

    Attributes:
        name: What a difference of the predictor is called, such as "odds ratio". Unless the link is the identity, that
            is the exponential of the difference.
        outcome: What it is the ratio of, in the user's words.
        link: How the predictor gives the outcome's mean. "hazard" stands for Cox's model.
        predictor: From a model's outputs to the linear predictor of each row, in the units of `observed`.
        observed: From encoded targets to the outcome.
        power: Under the link "log", the variance grows as this power of the mean.
    """

    name: str
    outcome: str
    link: Link
    predictor: Callable[[np.ndarray], np.ndarray]
    observed: Callable[[np.ndarray], Response]
    power: float = 1.0
