"""The coordinator's side: one ridge regression for the whole team, from sums of gradients alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tailorfed.diagnosis.team.messages import MOST_SLOPES

_PENALTY = 3.0
_TOLERANCE = 1e-3  # of the first gradient's length


def fit_shared(slope: Callable[[np.ndarray], np.ndarray], terms: int, outputs: int) -> np.ndarray:
    """Returns the weights, by conjugate gradients for all outputs at once. `slope` sums the members' gradients."""
    weights = np.zeros((terms, outputs))
    at_zero = slope(weights)
    residual = direction = -at_zero
    squares = first = np.square(residual).sum(axis=0)
    for _ in range(MOST_SLOPES - 1):
        if (squares <= _TOLERANCE**2 * first).all():
            break
        curved = slope(direction) - at_zero + _PENALTY * direction
        step = squares / np.maximum((direction * curved).sum(axis=0), 1e-300)
        weights = weights + step * direction
        residual = residual - step * curved
        before = squares
        squares = np.square(residual).sum(axis=0)
        direction = residual + squares / np.maximum(before, 1e-300) * direction
    return weights
