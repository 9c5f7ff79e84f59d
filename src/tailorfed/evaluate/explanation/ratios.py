"""Odds, hazard and rate ratios, and slopes.

A trained model's coefficients are drawn towards the other clients' and towards 0, so an interval around them would not
cover what it claims to. The intervals are therefore those of a fit to the rows, with the model's own ratio beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tailorfed.evaluate.explanation.comparisons import Comparison
from tailorfed.evaluate.explanation.likelihood import centered, fit
from tailorfed.evaluate.explanation.model import Ratio, Ratios
from tailorfed.evaluate.people import count_distinct
from tailorfed.evaluate.results.scorer import intervals, nullable
from tailorfed.tasks.effects import Effect, Response

MOST_INPUTS = 400
_PEOPLE_FOR_A_COEFFICIENT = 3
_WIDEST_MARGIN = 12.0  # of a log ratio; beyond it the outcome is separated, and the estimate means nothing
_PROBED_ROWS = 32


@dataclass(frozen=True)
class Cohort:
    """The rows that are explained."""

    x: np.ndarray  # flat
    y: np.ndarray
    clients: np.ndarray
    people: np.ndarray
    periods: np.ndarray | None  # where the rows are in time order

    def only(self, rows: np.ndarray) -> Cohort:
        periods = None if self.periods is None else self.periods[rows]
        return Cohort(self.x[rows], self.y[rows], self.clients[rows], self.people[rows], periods)

    def count_people(self, rows: np.ndarray | slice = slice(None)) -> int:
        return count_distinct(self.people[rows])


class _NoEstimates(Exception):
    """Its message says why."""


def coefficients_of(effect: Effect, outputs_of: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray | None:
    """Returns a model's coefficient for each input, or None if it is not linear on rows such as `x`."""
    width = x.shape[1]
    rows = x[:: max(len(x) // _PROBED_ROWS, 1)]
    values = effect.predictor(
        outputs_of(np.vstack([np.zeros((1, width), x.dtype), np.eye(width, dtype=x.dtype), rows]))
    )
    coefficients, found = np.split(values[1:] - values[0], [width])
    is_linear = np.abs(rows @ coefficients - found).max() <= 1e-3 * np.abs(found).max()
    return coefficients if is_linear else None


def find_ratios(
    effect: Effect,
    cohort: Cohort,
    comparisons: Sequence[Comparison],
    fewest: int,
    model: np.ndarray | None,
    shared: np.ndarray | None,
) -> Ratios:
    """Returns the ratio of each comparison. `model` and `shared` are the trained models' coefficients."""
    contrasts = np.array([comparison.contrast for comparison in comparisons]).reshape(-1, cohort.x.shape[1])
    unknown = np.full(len(comparisons), np.nan)
    observed = effect.observed(cohort.y)
    why = None
    try:
        estimates, margins = _estimates(effect, cohort, observed, contrasts)
    except _NoEstimates as reason:
        estimates = margins = unknown
        why = str(reason)

    def where_enough(values: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
        enough = [
            all(cohort.count_people(side & group) >= fewest for side in comparison.sides for group in groups)
            for comparison in comparisons
        ]
        return np.where(enough, values, np.nan)

    def as_ratios(differences: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return differences if effect.link == "identity" else np.exp(differences)

    estimates = where_enough(estimates, _groups_that_count(effect, observed))
    in_model = unknown if model is None else where_enough(contrasts @ model, [np.ones(len(cohort.x), bool)])
    columns = (
        nullable(as_ratios(estimates)),
        intervals(as_ratios(estimates - margins), as_ratios(estimates + margins)),
        nullable(as_ratios(in_model)),
        nullable(as_ratios(unknown if shared is None else contrasts @ shared)),
    )
    terms = [
        Ratio(column=one.column, comparison=one.words, estimate=estimate, interval=interval, model=own, shared=common)
        for one, estimate, interval, own, common in zip(comparisons, *columns, strict=True)
    ]
    no_effect = float(as_ratios(np.zeros(())))
    return Ratios(name=effect.name, outcome=effect.outcome, no_effect=no_effect, terms=terms, no_estimates=why)


def _groups_that_count(effect: Effect, observed: Response) -> list[np.ndarray]:
    """Returns masks of the rows that carry the information, such as those with the event and those without."""
    if effect.link == "identity":
        return [~np.isnan(observed.values)]
    return [observed.values > 0, observed.values == 0] if effect.link == "logit" else [observed.values > 0]


def _estimates(
    effect: Effect, cohort: Cohort, observed: Response, contrasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each contrast's estimate and margin, with NaN where the rows cannot tell it from other columns."""
    if cohort.x.shape[1] > MOST_INPUTS:
        raise _NoEstimates(f"the columns make more than {MOST_INPUTS} inputs")
    is_used = ~np.isnan(observed.values)
    if observed.weights is not None:
        is_used &= observed.weights > 0
    if observed.exposure is not None and effect.link == "log":
        is_used &= observed.exposure > 0
    groups = _groups_that_count(effect, observed)
    for group in groups:  # a client without events tells nothing of ratios
        is_used &= np.isin(cohort.clients, cohort.clients[group & is_used])
    if not is_used.any():
        raise _NoEstimates("the outcome does not vary within any client")
    cohort = cohort.only(is_used)
    strata = np.unique(cohort.clients, return_inverse=True)[1]
    x = centered(cohort.x.astype(np.float64), strata, np.ones(len(strata)))
    basis = _basis(x)
    size = basis.shape[1]
    if not size:
        raise _NoEstimates("no column varies within any client")
    rarest = min(cohort.count_people(group[is_used]) for group in groups)
    if cohort.count_people() < _PEOPLE_FOR_A_COEFFICIENT * (size + 1) or rarest <= size:
        raise _NoEstimates(f"there are too few people, or too few with the outcome, for {size} coefficients")
    fitted = fit(effect, x @ basis, _only(observed, is_used), strata)
    if fitted is None:
        raise _NoEstimates("the fit does not settle, as when the columns give the outcome away")
    reduced = contrasts @ basis
    margins = fitted.margins(reduced, cohort.people, cohort.periods)
    spanned = reduced @ basis.T @ (x.T @ x) / len(x)  # the contrast again, if the rows' differences can make it
    is_told = np.abs(spanned - contrasts).max(axis=1) <= 1e-3 * np.abs(contrasts).max(axis=1)
    if effect.link != "identity":
        is_told &= margins < _WIDEST_MARGIN
    return np.where(is_told, reduced @ fitted.coefficients, np.nan), margins


def _basis(x: np.ndarray) -> np.ndarray:
    """Returns the directions in which the rows vary, each scaled to a variance of 1."""
    spreads = np.sqrt(np.square(x).mean(axis=0))
    inverse = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-9)
    variances, directions = np.linalg.eigh(inverse[:, None] * (x.T @ x) * inverse / len(x))
    varies = variances > 1e-9  # inputs have the digits of float32
    return inverse[:, None] * directions[:, varies] / np.sqrt(variances[varies])


def _only(observed: Response, rows: np.ndarray) -> Response:
    exposure = None if observed.exposure is None else observed.exposure[rows].astype(np.float64)
    weights = None if observed.weights is None else observed.weights[rows] / observed.weights[rows].mean()
    return Response(observed.values[rows].astype(np.float64), exposure, weights)
