"""Predicted probabilities of an event against what happened: bands of risk, and the calibration slope."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit

from tailorfed.evaluate.evidence.bands import PEOPLE, ROWS, SCORE, band_sums, rows_per_person, starts_of_runs
from tailorfed.evaluate.results.evidence import Estimate, RiskBand, RiskEvidence
from tailorfed.evaluate.statistics.comparison import NORMAL_QUANTILE
from tailorfed.tasks.task import Observed

MOST_CLASSES = 6
ROUND_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_PER_THOUSAND = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90, 100, 125, 150, 175, *range(200, 500, 50))
_THRESHOLDS = np.array([0, *_PER_THOUSAND, 500, *(1000 - low for low in reversed(_PER_THOUSAND))]) / 1000
EDGES = logit(_THRESHOLDS[1:])
_SQUARES = SCORE + 1
_RISK = SCORE + 2
_LARGEST_LOGIT = 20
_NEWTON_STEPS = 50


def risk_sums(outcome: Observed, people: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the band sums by event: the second of two classes, or each of a few."""
    classes = len(outcome.classes)
    if outcome.predicted is None or not 2 <= classes <= MOST_CLASSES:
        return {}
    logits = outcome.predicted.astype(np.float64)
    is_known = ~np.isnan(outcome.values)
    sums = {}
    for label in range(classes) if classes > 2 else [1]:
        others = np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)
        scores = (logits[:, label] - others).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        kinds = [is_known & (outcome.values != label), outcome.values == label]
        sums[_event_name(outcome, label)] = np.stack(
            [band_sums(scores[rows], [scores[rows] ** 2, expit(scores[rows])], people[rows], EDGES) for rows in kinds]
        )
    return sums


def _event_name(outcome: Observed, label: int) -> str:
    is_comparison = outcome.classes == ("0", "1") and any(sign in outcome.name for sign in "<>=")
    return outcome.name if is_comparison else f"{outcome.name} = {outcome.classes[label]}"


def risk_evidence(sums: np.ndarray, fewest: int) -> RiskEvidence | None:
    """Returns None unless enough people had the event, and enough did not."""
    starts = _cuts(sums, fewest)
    if not starts or (np.rint(sums[..., ROWS].sum(axis=1)) <= 0).any() or not _are_possible(sums):
        return None
    joined = np.add.reduceat(sums, starts, axis=1)
    bands = [
        RiskBand(
            threshold=float(_THRESHOLDS[start]),
            rows=round(both[ROWS]),
            events=round(events),
            predicted=float(f"{both[_RISK] / both[ROWS]:.4g}") if round(both[ROWS]) else float(_THRESHOLDS[start]),
        )
        for start, both, events in zip(starts, joined.sum(axis=0), joined[1, :, ROWS], strict=True)
    ]
    slope, intercept = _recalibration(sums)
    return RiskEvidence(
        people=round(sums[..., PEOPLE].sum()),
        bands=bands,
        slope=slope,
        intercept=intercept,
        observed_to_expected=_observed_to_expected(sums),
    )


def _are_possible(sums: np.ndarray) -> bool:
    _, rows, scores, squares, risks = np.moveaxis(sums, -1, 0)
    reach = (_LARGEST_LOGIT + 1) * rows
    are_risks = (risks >= expit(-_LARGEST_LOGIT - 1) * rows) & (risks <= rows)
    return bool((are_risks & (np.abs(scores) <= reach) & (squares <= _LARGEST_LOGIT * reach)).all())


def _cuts(sums: np.ndarray, fewest: int) -> list[int]:
    """Returns the first band of each run: at round thresholds where that can be, and then between those."""
    coarse = np.flatnonzero(np.isin(_THRESHOLDS, (0, *ROUND_THRESHOLDS)))
    starts = coarse[starts_of_runs(np.add.reduceat(sums, coarse, axis=1), fewest)].tolist()
    spans = pairwise([*starts, sums.shape[1]])
    return [start + within for start, end in spans for within in starts_of_runs(sums[:, start:end], fewest)]


def _observed_to_expected(sums: np.ndarray) -> Estimate:
    without, events = sums[..., ROWS].sum(axis=1)
    ratio = float(events / sums[..., _RISK].sum())
    error = math.sqrt(rows_per_person(sums) * without / (without + events) / events)
    factor = math.exp(min(NORMAL_QUANTILE * error, _LARGEST_LOGIT))
    return Estimate(value=ratio, interval=[ratio / factor, ratio * factor])


def _recalibration(sums: np.ndarray) -> tuple[Estimate | None, Estimate | None]:
    """Returns the slope of a logistic regression on the predicted logit, and its intercept at a slope of 1.

    A band's rows stand as two points that have their mean and variance.
    """
    happened, bands = np.nonzero(np.rint(sums[..., ROWS]))
    cells = sums[happened, bands]
    rows = cells[:, ROWS]
    means = cells[:, SCORE] / rows
    spreads = np.sqrt(np.maximum(cells[:, _SQUARES] / rows - means**2, 0))
    scores = np.concatenate([means - spreads, means + spreads])
    y = np.tile(happened, 2)
    weights = np.tile(rows, 2) / 2 / rows_per_person(sums)
    ones = np.ones_like(scores)
    slope = _last_coefficient(np.column_stack([ones, scores]), 0 * ones, y, weights)
    return slope, _last_coefficient(ones[:, None], scores, y, weights)


def _last_coefficient(x: np.ndarray, offsets: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Estimate | None:
    """Fits a logistic regression. It has no answer if the predictions are all alike, or part the classes entirely."""
    coefficients = np.zeros(x.shape[1])
    for _ in range(_NEWTON_STEPS):
        risks = expit(x @ coefficients + offsets)
        information = (x.T * weights * risks * (1 - risks)) @ x
        if np.linalg.eigvalsh(information)[0] < 1e-6:
            return None
        step = np.linalg.solve(information, x.T @ (weights * (y - risks)))
        coefficients += step / max(np.abs(step).max(), 1)  # a full step overshoots from far away
        if np.abs(step).max() < 1e-8:
            value = float(coefficients[-1])
            reach = NORMAL_QUANTILE * math.sqrt(np.linalg.inv(information)[-1, -1])
            return Estimate(value=value, interval=[value - reach, value + reach])
    return None
