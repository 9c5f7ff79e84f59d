"""Comparing methods over repeated random splits of the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from tailorfed.evaluate.statistics.gains import CONFIDENCE, UPPER_QUANTILE

Scores = Sequence[float | None]  # one per repeat; None where the method failed or the score is undefined


def summarize(scores: Scores) -> dict[str, Any]:
    known = [score for score in scores if score is not None]
    return {
        "values": list(scores),
        "mean": float(np.mean(known)) if known else None,
        "std": float(np.std(known, ddof=1)) if len(known) > 1 else None,
    }


def compare_with(reference: str, scores: dict[str, Scores], sign: int, test_to_train: float) -> dict[str, Any]:
    """Every other method's paired test against `reference`, with p-values adjusted for their number."""
    tests = {}
    for name, ours in scores.items():
        pairs = [(a, b) for a, b in zip(ours, scores[reference], strict=True) if a is not None and b is not None]
        if name != reference and pairs:
            tests[name] = corrected_t_test(np.array([sign * (a - b) for a, b in pairs]), test_to_train)
    tested = [test for test in tests.values() if test["p_value"] is not None]
    for test, adjusted in zip(tested, holm([test["p_value"] for test in tested]), strict=True):
        direction = "better" if test["gain"] > 0 else "worse"
        test.update(p_adjusted=adjusted, verdict=direction if adjusted < 1 - CONFIDENCE else "within_noise")
    return tests


def corrected_t_test(gains: np.ndarray, test_to_train: float) -> dict[str, Any]:
    """Nadeau and Bengio's paired t-test: splits share rows, so more of them cannot shrink the variance to nothing."""
    mean = float(gains.mean())
    freedom = len(gains) - 1
    test: dict[str, Any] = {"gain": mean, "interval": None, "p_value": None, "p_adjusted": None, "verdict": None}
    # Equal gains are a coincidence of few rows, or repeats that drew nothing anew. Neither is certainty.
    if np.ptp(gains) > 1e-9 * abs(mean) + 1e-15:
        error = float(np.sqrt(gains.var(ddof=1) * (1 / len(gains) + test_to_train)))
        reach = float(stdtrit(freedom, UPPER_QUANTILE)) * error
        test.update(interval=[mean - reach, mean + reach], p_value=float(2 * stdtr(freedom, -abs(mean) / error)))
    return test


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
