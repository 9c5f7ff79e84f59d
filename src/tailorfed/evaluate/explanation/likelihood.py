"""Linear models by maximum likelihood, with a level or baseline hazard for each client, and their uncertainty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, stdtrit

from tailorfed.evaluate.statistics.gains import UPPER_QUANTILE
from tailorfed.tasks.effects import Effect, Response

_MOST_STEPS = 60
_LONGEST_STEP = 4.0  # of any row's predictor, on a logarithmic scale
_SETTLED = 1e-9
_MOST_LEVERAGE = 0.75
_RIDGE = 1e-8  # keeps the coefficient of a category without events finite


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the sums of the rows in each group. Groups are numbered from 0 without gaps."""
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(values[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))


def centered(x: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns each row less the weighted mean of its stratum."""
    return x - (_sums(weights[:, None] * x, strata) / _sums(weights, strata)[:, None])[strata]


class _Derivatives(NamedTuple):
    scores: np.ndarray  # of each row
    information: np.ndarray
    dispersion: float
    weighted: np.ndarray  # each row's inputs, times the root of its weight in the information


class _Likelihood(Protocol):
    def derivatives(self, coefficients: np.ndarray) -> _Derivatives:
        """Returns those of the log likelihood at these coefficients."""


class _Generalized:
    """A generalized linear model, whose level in each stratum is fitted anew for any coefficients."""

    def __init__(self, effect: Effect, x: np.ndarray, observed: Response, strata: np.ndarray) -> None:
        self._effect = effect
        self._x = x
        self._y = observed.values
        self._weights = np.ones(len(x)) if observed.weights is None else observed.weights
        self._exposure = np.ones(len(x)) if observed.exposure is None else observed.exposure
        self._strata = strata
        self._levels = np.zeros(strata.max() + 1)

    def derivatives(self, coefficients: np.ndarray) -> _Derivatives:
        mean = self._means(self._x @ coefficients)
        slopes = self._weights * (self._y - mean)
        curvatures = self._weights
        if self._effect.link == "logit":
            curvatures = self._weights * np.maximum(mean * (1 - mean), 1e-12)
            slopes = slopes + self._for_fitted_levels(mean, curvatures)
        elif self._effect.link == "log":
            # Under Tweedie's model a row is a rate, whose variance falls with its exposure.
            factor = (mean / self._exposure) ** (1 - self._effect.power)
            slopes = slopes * factor
            curvatures = self._weights * mean * factor
        dispersion = 1.0
        if self._effect.link != "logit":
            freedom = max(len(mean) - len(coefficients) - len(self._levels), 1)
            dispersion = float((np.square(slopes) / curvatures).sum() / freedom)
        x = centered(self._x, self._strata, curvatures)
        weighted = np.sqrt(curvatures)[:, None] * x
        return _Derivatives(slopes[:, None] * x, weighted.T @ weighted, dispersion, weighted)

    def _means(self, predictor: np.ndarray) -> np.ndarray:
        strata = self._strata
        weights = self._weights
        if self._effect.link == "identity":
            return self._y - centered((self._y - predictor)[:, None], strata, weights)[:, 0]
        if self._effect.link == "log":
            mean = self._exposure * np.exp(predictor)
            weights = weights * np.exp(predictor * (1 - self._effect.power))
            return mean * (np.bincount(strata, weights * self._y) / np.bincount(strata, weights * mean))[strata]
        for _ in range(_MOST_STEPS):
            mean = expit(predictor + self._levels[strata])
            curvature = np.bincount(strata, weights * mean * (1 - mean)) + 1e-12
            step = np.bincount(strata, weights * (self._y - mean)) / curvature
            self._levels += step.clip(-1, 1)
            if np.abs(step).max() < _SETTLED:
                break
        return mean

    def _for_fitted_levels(self, mean: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """Returns Cox and Reid's adjustment, without which the levels of many small strata would inflate odds ratios.

        One level is free of it, so that a single stratum gives ordinary logistic regression.
        """
        share = curvatures / np.bincount(self._strata, curvatures)[self._strata]
        return (1 - 1 / len(self._levels)) * share * (0.5 - mean)


class _Cox:
    """The stratified partial likelihood, with Efron's treatment of ties."""

    def __init__(self, x: np.ndarray, observed: Response, strata: np.ndarray) -> None:
        assert observed.exposure is not None
        self._x = x
        self._weights = np.ones(len(x)) if observed.weights is None else observed.weights
        self._died = observed.values > 0
        # A moment is one time in one stratum. They are numbered by stratum, and then by time.
        moments, self._moment = np.unique(np.column_stack([strata, observed.exposure]), axis=0, return_inverse=True)
        self._new_strata = np.flatnonzero(np.diff(moments[:, 0])) + 1
        self._of_death = np.sort(self._moment[self._died])
        self._deaths = np.bincount(self._of_death, minlength=len(moments))
        place_among_ties = np.arange(len(self._of_death)) - np.searchsorted(self._of_death, self._of_death)
        self._gone = (place_among_ties / self._deaths[self._of_death])[:, None]
        death_weights = np.bincount(self._moment, self._weights * self._died) / np.maximum(self._deaths, 1)
        self._death_weights = death_weights[self._of_death][:, None]

    def derivatives(self, coefficients: np.ndarray) -> _Derivatives:
        x = self._x
        moment = self._moment
        died = self._died[:, None]
        risks = (self._weights * np.exp(x @ coefficients))[:, None]
        terms = np.hstack([risks, risks * x])
        at_risk = self._running(_sums(terms, moment), -1)[self._of_death]
        at_risk -= self._gone * _sums(terms * died, moment)[self._of_death]
        means = at_risk[:, 1:] / at_risk[:, :1]
        steps = self._death_weights / at_risk[:, :1] * np.hstack([np.ones_like(self._gone), means])
        so_far = self._running(self._by_moment(steps), 1)[moment] - died * self._by_moment(self._gone * steps)[moment]
        hazard = so_far[:, :1]
        expected = (self._by_moment(means) / np.maximum(self._deaths, 1)[:, None])[moment]
        scores = self._weights[:, None] * died * (x - expected) - risks * (x * hazard - so_far[:, 1:])
        information = x.T @ (risks * hazard * x) - means.T @ (self._death_weights * means)
        among_those_at_risk = x - so_far[:, 1:] / hazard.clip(1e-300)
        return _Derivatives(scores, information, 1.0, np.sqrt(risks * hazard.clip(0)) * among_those_at_risk)

    def _by_moment(self, of_deaths: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self._deaths), of_deaths.shape[1]))
        np.add.at(sums, self._of_death, of_deaths)
        return sums

    def _running(self, of_moments: np.ndarray, direction: int) -> np.ndarray:
        """Returns the running sums within each stratum, forwards in time or backwards."""
        parts = np.split(of_moments, self._new_strata)
        return np.concatenate([part[::direction].cumsum(axis=0)[::direction] for part in parts])


@dataclass(frozen=True)
class Fit:
    """A fitted model. A contrast is a row of weights on its coefficients."""

    coefficients: np.ndarray
    covariance: np.ndarray  # if the model is true and the rows are independent
    influences: np.ndarray  # [rows, coefficients]: how far each row moves the fit
    leverages: np.ndarray  # of each row
    strata: int

    def margins(self, contrasts: np.ndarray, people: np.ndarray, periods: np.ndarray | None) -> np.ndarray:
        """Returns half the width of each contrast's 95% interval.

        It is the widest of three: the model's own, the sandwich that takes each person's rows together, and the one
        that takes each period's together.
        """
        rows, size = self.influences.shape
        influences = self.influences @ contrasts.T

        def sandwich(groups: np.ndarray, are_many: bool) -> np.ndarray:
            groups = np.unique(groups, return_inverse=True)[1]
            sums = _sums(influences, groups)
            freedom = max(len(sums) - 1, 1)
            if are_many:  # the fit has followed each a little, most where its leverage is high
                sums = sums / (1 - np.bincount(groups, self.leverages).clip(max=_MOST_LEVERAGE))[:, None]
            variances = np.square(sums).sum(axis=0) * len(sums) / freedom * (rows - 1) / max(rows - self.strata, 1)
            return stdtrit(freedom, UPPER_QUANTILE) * np.sqrt(variances)

        errors = np.sqrt(np.einsum("ij,jk,ik->i", contrasts, self.covariance, contrasts))
        own = stdtrit(max(rows - size - self.strata, 1), UPPER_QUANTILE) * errors
        margins = np.maximum(own, sandwich(people, are_many=True))
        return margins if periods is None else np.maximum(margins, sandwich(periods, are_many=False))


def fit(effect: Effect, x: np.ndarray, observed: Response, strata: np.ndarray) -> Fit | None:
    """Fits by Newton's method. Returns None if that does not settle.

    Args:
        effect: The kind of model.
        x: Inputs of full rank, centered in each stratum.
        observed: The outcome, without gaps.
        strata: Each row's client, numbered from 0 without gaps.
    """
    likelihood: _Likelihood
    likelihood = _Cox(x, observed, strata) if effect.link == "hazard" else _Generalized(effect, x, observed, strata)
    coefficients = np.zeros(x.shape[1])
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            scores, information, dispersion, weighted = likelihood.derivatives(coefficients)
        if not (np.isfinite(information).all() and np.isfinite(scores).all()):
            return None
        inverse = np.linalg.inv(information + _RIDGE * np.eye(len(coefficients)))
        gradient = scores.sum(axis=0) - _RIDGE * coefficients
        step = inverse @ gradient
        if abs(step @ gradient) <= _SETTLED * dispersion:
            leverages = (weighted @ inverse * weighted).sum(axis=1)
            return Fit(coefficients, dispersion * inverse, scores @ inverse, leverages, int(strata.max()) + 1)
        reach = 0 if effect.link == "identity" else np.abs(x @ step).max()
        coefficients = coefficients + step / max(reach / _LONGEST_STEP, 1)
    return None
