"""CDA-FedAvg's test for a fall in a model's confidence. Casado et al., arXiv:2105.13309."""

from __future__ import annotations

import numpy as np
from scipy.special import betaln

_EDGE = 1e-6
_LEAST_VARIANCE = 1e-8


def fall_in_confidence(confidences: np.ndarray, lam: float, margin: int) -> tuple[float, int]:
    """Returns the highest score of any split k, and that k. A score above -ln(lam) is an alarm.

        score(k) = sum over i >= k of log(Beta_after(q_i) / Beta_before(q_i))

    Only splits with mean(after) <= (1 - lam) mean(before) count.
    """
    q = np.clip(confidences, _EDGE, 1 - _EDGE)
    splits = np.arange(margin, len(confidences) - margin + 1)
    if not len(splits):
        return 0.0, 0
    sums = np.cumsum([np.ones_like(q), q, q * q, np.log(q), np.log1p(-q)], axis=1)
    before = sums[:, splits - 1]
    after = sums[:, -1:] - before

    def log_density_after(side: np.ndarray) -> np.ndarray:
        mean = side[1] / side[0]
        t = np.maximum(mean * (1 - mean) / np.maximum(side[2] / side[0] - mean**2, _LEAST_VARIANCE) - 1, _EDGE)
        a = mean * t
        b = (1 - mean) * t
        return (a - 1) * after[3] + (b - 1) * after[4] - after[0] * betaln(a, b)

    has_fallen = after[1] / after[0] <= (1 - lam) * before[1] / before[0]
    scores = np.where(has_fallen, log_density_after(after) - log_density_after(before), 0)
    return float(scores.max()), int(splits[scores.argmax()])
