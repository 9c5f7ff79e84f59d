"""Compares methods over repeated random splits of the same rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from tailorfed.evaluate.results.scores import PairedTest, ScoreOverRepeats
from tailorfed.evaluate.statistics.gains import CONFIDENCE, UPPER_QUANTILE

RepeatedScores = Sequence[float | None]  # one per repeat; None where the method failed or the score is undefined


def summarize(scores: RepeatedScores) -> ScoreOverRepeats:
    """Returns the scores with the mean and standard deviation of those that are known."""
    known = [score for score in scores if score is not None]
    return ScoreOverRepeats(
        values=list(scores),
        mean=float(np.mean(known)) if known else None,
        std=float(np.std(known, ddof=1)) if len(known) > 1 else None,
    )


def compare_with(
    reference: str, scores: Mapping[str, RepeatedScores], sign: int, test_to_train: float
) -> dict[str, PairedTest]:
    """Returns every other method's paired test against `reference`, with p-values adjusted for their number."""
    tests = {}
    for name, ours in scores.items():
        pairs = [(a, b) for a, b in zip(ours, scores[reference], strict=True) if a is not None and b is not None]
        if name != reference and pairs:
            tests[name] = corrected_t_test(np.array([sign * (a - b) for a, b in pairs]), test_to_train)
    p_values = {name: test.p_value for name, test in tests.items() if test.p_value is not None}
    for name, adjusted in zip(p_values, holm(list(p_values.values())), strict=True):
        test = tests[name]
        test.p_adjusted = adjusted
        if adjusted >= 1 - CONFIDENCE:
            test.verdict = "within_noise"
        else:
            test.verdict = "better" if test.gain > 0 else "worse"
    return tests


def corrected_t_test(gains: np.ndarray, test_to_train: float) -> PairedTest:
    """Returns Nadeau and Bengio's paired t-test. Splits share rows, so more of them cannot remove all variance."""
    mean = float(gains.mean())
    freedom = len(gains) - 1
    test = PairedTest(gain=mean, interval=None, p_value=None, p_adjusted=None, verdict=None)
    # Equal gains are a coincidence of few rows, or repeats that drew nothing anew. Neither is certainty.
    if np.ptp(gains) > 1e-9 * abs(mean) + 1e-15:
        error = float(np.sqrt(gains.var(ddof=1) * (1 / len(gains) + test_to_train)))
        reach = float(stdtrit(freedom, UPPER_QUANTILE)) * error
        test.interval = [mean - reach, mean + reach]
        test.p_value = float(2 * stdtr(freedom, -abs(mean) / error))
    return test


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns the p-values with Holm's adjustment for multiple tests."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
