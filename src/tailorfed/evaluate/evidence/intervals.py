"""Prediction intervals for a number, from each client's own errors on its validation rows."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import stdtrit

from tailorfed.data.federation import Federation
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.people import count_people, is_one_person
from tailorfed.evaluate.results.evidence import PredictionIntervals
from tailorfed.evaluate.results.model import Results

LEVEL = 0.9
_LEAST_COVERAGE = 0.87
_CONFORMAL_PEOPLE = 25  # with fewer, the quantile would be one of the very largest errors, and so one person's
_PRIOR_PEOPLE = 4  # what the error of all clients counts for
_PRIOR_FREEDOM = 25  # that error is of many people


def prediction_intervals(federation: Federation, outcome: Outcome, scored: np.ndarray) -> PredictionIntervals | None:
    """Returns each client's half width, and how many of the `scored` test rows it covers. It is None without any."""
    widths = half_widths(federation, outcome)
    if np.isnan(widths).all():
        return None
    covered, rows = coverage_sums(federation, outcome.outputs_on_test(federation), widths, scored)
    return PredictionIntervals(
        level=LEVEL,
        coverage=covered / rows if rows else None,
        half_widths={
            name: None if math.isnan(width) else width
            for name, width in zip(federation.clients, widths.tolist(), strict=True)
        },
    )


def coverage_sums(
    federation: Federation, outputs: np.ndarray, widths: np.ndarray, scored: np.ndarray
) -> tuple[int, int]:
    """Returns how many of the `scored` test rows lie in their interval, and how many have one."""
    test = federation.test
    of_rows = widths[test.owners[scored]]
    errors = _errors(federation, outputs, test.y)[scored]
    return int((errors <= of_rows).sum()), int(np.isfinite(of_rows).sum())


def coverage_warnings(results: Results, people: float) -> list[str]:
    """Returns a warning if the chosen method's intervals cover clearly too few of the test rows of so many people."""
    intervals = results.finished[results.ranking[0]].prediction_intervals
    if intervals is None or intervals.coverage is None:
        return []
    of_both = 1 + results.data.n_test / max(results.data.n_val, 1)  # the validation rows are a sample too
    if intervals.coverage + 2 * math.sqrt(of_both * LEVEL * (1 - LEVEL) / max(people, 1)) >= _LEAST_COVERAGE:
        return []
    return [
        f"Only {intervals.coverage:.0%} of the test rows lie in their {LEVEL:.0%} prediction intervals, because their "
        "errors are larger than the validation rows'. Do not rely on the intervals. If the data drifts, train on "
        "newer rows, or follow it with `tailorfed stream`."
    ]


def has_intervals(federation: Federation) -> bool:
    return federation.schema.task.unweighted.is_least_squares


def half_widths(federation: Federation, outcome: Outcome) -> np.ndarray:
    """Returns each client's half width in the target's units, or NaN where nothing is known of its errors.

    It needs only the client's own rows and the team's validation loss, so a member finds what a simulation finds.
    """
    widths = np.full(len(federation.clients), np.nan)
    val = federation.val
    if not has_intervals(federation) or outcome.val_outputs is None:
        return widths
    errors = _errors(federation, outcome.val_outputs, val.y)
    people = np.where(is_one_person(federation), val.sizes, count_people(val))
    people = np.where(people < FEWEST_PEOPLE, 0, people)
    mean_squares = np.bincount(val.owners, errors**2, len(widths)) / np.maximum(val.sizes, 1)
    widths = _from_mean_square(mean_squares, people, _typical_errors(federation, outcome))
    for client in np.flatnonzero(people >= _CONFORMAL_PEOPLE).tolist():
        widths[client] = _conformal(errors[val.of(client)], int(people[client]))
    return np.array([float(f"{width:.3g}") for width in widths.tolist()])


def _errors(federation: Federation, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    (outcome,) = federation.schema.task.observed(y, federation.schema, outputs)
    return np.abs(outcome.values - outcome.predicted)


def _conformal(errors: np.ndarray, people: int) -> float:
    """Returns the split-conformal quantile. It is smoothed over its neighbours, so that it is no one person's error."""
    ranks = LEVEL * (people + 1) + np.arange(FEWEST_PEOPLE) - FEWEST_PEOPLE // 2
    return float(np.quantile(errors, np.minimum(ranks / (people + 1), 1), method="weibull").mean())


def _from_mean_square(mean_squares: np.ndarray, people: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Returns Student's interval from a few people's errors, which are drawn towards the `typical` error."""
    prior = np.where(np.isnan(typical), 0, _PRIOR_PEOPLE)
    weight = np.where(people + prior > 0, people + prior, np.nan)
    variance = (people * mean_squares + prior * np.nan_to_num(typical) ** 2) / weight
    return stdtrit(weight + np.where(prior, _PRIOR_FREEDOM, 0), (1 + LEVEL) / 2) * np.sqrt(variance)


def _typical_errors(federation: Federation, outcome: Outcome) -> np.ndarray:
    """Returns all clients' validation error, or a client's own spread of the target where that is much smaller."""
    losses = [point.val_loss for point in outcome.curve if point.round == outcome.selected_round]
    overall = losses[-1] if losses and losses[-1] is not None else np.nan
    train = federation.train
    (target,) = federation.schema.task.observed(train.y, federation.schema)
    count = len(federation.clients)
    means = np.bincount(train.owners, target.values, count) / np.maximum(train.sizes, 1)
    squares = np.bincount(train.owners, (target.values - means[train.owners]) ** 2, count)
    spreads = np.sqrt(squares / np.maximum(train.sizes - 1, 1))
    return np.minimum(overall, np.where(count_people(train) >= FEWEST_PEOPLE, 1.5 * spreads, np.inf))
