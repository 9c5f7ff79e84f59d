"""One client's side of a diagnosis. Its public methods are the whole protocol: no row leaves through them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailorfed.diagnosis.basis import CLIP, Basis, Scaler
from tailorfed.diagnosis.client import sums
from tailorfed.diagnosis.client.periods import even_periods, periods_at_jumps
from tailorfed.diagnosis.client.predictions import Blend, ridge_predictions, unit_scores
from tailorfed.diagnosis.messages import PERIODS, RESOLUTIONS, Answer, GroupSums, Loss, Products, Question, Ridge

_MOST_LOCAL_TERMS = 160
_LOCAL_PENALTY = 3.0
_ROWS_TO_CALIBRATE = 60
_FEWEST_VALUES = 12  # an input with fewer is a code or a count, and has no calibration
# From the periods to the units of all resolutions, side by side.
_JOINING = np.hstack([np.eye(parts)[np.arange(PERIODS) * parts // PERIODS] for parts in RESOLUTIONS])


class Client:
    """Answers the server's questions about one client's rows.

    Args:
        x: The inputs, as flat rows.
        y: Class numbers or standardized numbers.
        time: Each row's time, in increasing order, or None.
        seed: For the random signs of its sketches.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, time: np.ndarray | None, seed: int) -> None:
        self._x = x
        self._y = y
        self._time = time
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self.rows = len(y)
        self._period = np.zeros(self.rows, int) if time is None else even_periods(time)

    def during(self, start: float, end: float) -> Client:
        """Returns the client confined to a part of its history, given as shares. It keeps at least one row."""
        first = min(int(start * self.rows), self.rows - 1)
        rows = slice(first, max(int(end * self.rows), first + 1))
        return Client(self._x[rows], self._y[rows], None if self._time is None else self._time[rows], self._seed)

    def recalibrated(self, scaler: Scaler, *, by_period: bool) -> Client:
        """Returns the client with its instruments' offset and scale taken out, as a whole or period by period."""
        parts = max([RESOLUTIONS[1], *(parts for parts in RESOLUTIONS if self.rows >= _ROWS_TO_CALIBRATE * parts)])
        part = self._period * parts // PERIODS if by_period else np.zeros(self.rows, int)
        x = scaler(self._x, clipped=False)
        measured = np.flatnonzero(np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0), axis=0) >= _FEWEST_VALUES)
        for each in np.unique(part):
            cells = np.ix_(part == each, measured)
            x[cells] = (x[cells] - x[cells].mean(axis=0)) / (x[cells].std(axis=0) + 1e-6)
        return Client(x, self._y, self._time, self._seed)

    def times_at(self, shares: np.ndarray) -> np.ndarray:
        """Returns the times at these shares of the client's history."""
        assert self._time is not None
        return self._time[np.minimum(np.rint(shares * self.rows).astype(int), self.rows - 1)]

    # Agreeing on the basis

    def input_sums(self) -> np.ndarray:
        return self._x.sum(axis=0, dtype=np.float64)

    def input_squares(self, center: np.ndarray) -> np.ndarray:
        return ((self._x - center) ** 2).sum(axis=0)

    def scatter_times(self, scaler: Scaler, directions: np.ndarray) -> np.ndarray:
        """Returns the scaled inputs' scatter matrix times the directions, for one step of power iteration."""
        z = scaler(self._x)
        return z.T @ (z @ directions)

    def label_counts(self, edges: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(edges, self._y), minlength=len(edges) + 1)

    def adopt(self, basis: Basis, edges: np.ndarray, output_of: np.ndarray | None) -> Products:
        """Takes over the server's basis, and returns the sums for a ridge regression on it.

        `edges` cut the labels into strata. `output_of` gives each class its output, and is None for numbers.
        """
        self._basis = basis
        self._terms = basis(self._x)
        self._stratum = np.searchsorted(edges, self._y)
        self._strata = len(edges) + 1
        self._numeric = output_of is None
        if output_of is None:
            self._labels = np.clip(self._y, -CLIP, CLIP).astype(np.float32)[:, None]
        else:
            self._labels = np.eye(output_of.max() + 1, dtype=np.float32)[output_of[self._y]]
        terms = self._terms.astype(np.float64)
        return Products(terms.T @ terms, terms.T @ self._labels)

    # Predicting the label, and the unit that a row belongs to. Each `try` returns the size of its blend.

    def try_shared_models(self, ridges: Sequence[Ridge], mean: np.ndarray) -> int:
        """Prepares a blend of the shared models' predictions of the label, and returns their number."""
        experts = [
            prediction - mean
            for ridge in ridges
            for prediction in ridge_predictions(ridge, self._terms, self._labels, self._basis.ends)
        ]
        self._mean = mean.astype(np.float32)
        usual = mean if self._numeric else np.log(mean + 1e-6)
        self._blend = Blend.of([np.broadcast_to(usual, self._labels.shape), *experts], self._labels)
        return len(self._blend.experts)

    def try_local_models(self) -> int:
        """Prepares a blend of the shared model with local models of the labels and of its errors."""
        ends = np.minimum(self._basis.ends[:3], _MOST_LOCAL_TERMS).tolist()
        terms = self._terms[:, : ends[-1]]
        experts = [self._scores]
        exact = terms.astype(np.float64)
        fitted = np.hstack([self._labels, self._residuals])
        ridge = Ridge.fit(Products(exact.T @ exact, exact.T @ fitted), _LOCAL_PENALTY)
        for prediction in ridge_predictions(ridge, terms, fitted, [1, *ends]):
            experts += np.hsplit(prediction, 2)
        self._blend = Blend.of(experts, self._labels)
        return len(experts)

    def keep_label_blend(self, weights: np.ndarray, probes: np.ndarray) -> None:
        """Keeps the blend's errors. `probes` turn the first terms into the functions along which they are compared."""
        self._scores = self._blend.scores(weights).T
        self._residuals = (self._labels - self._blend.predict(weights)).astype(np.float32)
        self._probes = self._terms[:, : len(probes)] @ probes.astype(np.float32)

    def centre_probes(self) -> None:
        """Centres the probes. Otherwise an input that is constant here would seem to have a part in every change."""
        self._probes[:, 1:] -= self._probes[:, 1:].mean(axis=0, dtype=np.float64).astype(np.float32)

    def prediction_squares(self) -> float:
        """Returns the predictions' sum of squares about their mean, for one output."""
        return float((self._labels - self._residuals).var(axis=0).mean() * self.rows)

    def term_sums(self, *, by_period: bool) -> GroupSums:
        """Returns the sums of the basis' terms, over all rows or in each period."""
        group = self._period if by_period else np.zeros(self.rows, int)
        return sums.group_sums(self._terms[:, 1:], group, PERIODS if by_period else 1)

    def try_predicting_clients(
        self, rotation: np.ndarray, ends: Sequence[int], center: np.ndarray, panel: GroupSums, index: int
    ) -> int:
        """Prepares a blend that predicts which client of the panel a row belongs to. `index` is this one's place."""
        z = (self._terms[:, 1 : 1 + len(rotation)] - center) @ rotation
        return self._try_predicting_units(unit_scores(z, np.full(self.rows, index), panel, ends), index, panel.counts)

    def cut_periods_at_jumps(self, rotation: np.ndarray) -> None:
        """Moves the periods' bounds to where the inputs jump."""
        assert self._time is not None
        self._period = periods_at_jumps(self._time, self._terms[:, 1 : 1 + len(rotation)] @ rotation)

    def try_predicting_periods(self, rotation: np.ndarray, ends: Sequence[int], everyone: GroupSums) -> int:
        """Prepares a blend that predicts which period a row belongs to."""
        terms = self._terms[:, 1 : 1 + len(rotation)]
        z = (terms - terms.mean(axis=0)) @ rotation.astype(np.float32)
        experts = unit_scores(z, self._period, everyone, ends)
        for parts in RESOLUTIONS:
            part_of = np.arange(PERIODS) * parts // PERIODS
            part = part_of[self._period]
            scores = unit_scores(z, part, sums.group_sums(z, part, parts), [ends[0], ends[-1]])
            experts += [score[:, part_of] for score in scores]
        return self._try_predicting_units(experts, self._period, np.bincount(self._period, minlength=PERIODS))

    def _try_predicting_units(self, experts: list[np.ndarray], unit: np.ndarray | int, counts: np.ndarray) -> int:
        truth = np.eye(len(counts), dtype=np.float32)[np.broadcast_to(unit, self.rows)]
        self._blend = Blend.of(experts, truth, np.where(counts > 0, np.log(np.maximum(counts, 1)), -1e9))
        return len(experts)

    def keep_unit_blend(self, weights: np.ndarray) -> None:
        """Keeps each row's chance of belonging to each client or period."""
        self._chances = self._blend.predict(weights)

    def blend_loss(self, weights: np.ndarray) -> Loss:
        return self._blend.loss(weights)

    # Comparing

    def feature_sums(self, question: Question) -> GroupSums:
        """Returns the sums of the question's features in each stratum."""
        return sums.group_sums(self._features(question), *self._strata_for(question))

    def against_clients(self, question: Question, panel: GroupSums, counts: np.ndarray, index: int) -> Answer:
        """Compares this client with its panel, in which it has the place `index`.

        `panel` is the total of those clients' `feature_sums`, and `counts` [strata, clients] are their rows.
        """
        belongs = np.eye(counts.shape[1])[np.full(self.rows, index)]
        return self._answer(question, self._features(question), panel, counts, belongs, np.eye(counts.shape[1]))

    def against_past(self, question: Question) -> Answer:
        """Compares the periods of this client's history with each other."""
        features = self._features(question)
        strata = self._strata_for(question)
        belongs = np.eye(PERIODS)[self._period]
        counts = sums.group_sums(belongs, *strata).sums
        return self._answer(question, features, sums.group_sums(features, *strata), counts, belongs, _JOINING)

    def _answer(
        self,
        question: Question,
        features: np.ndarray,
        compared: GroupSums,
        counts: np.ndarray,
        belongs: np.ndarray,
        joining: np.ndarray,
    ) -> Answer:
        stratum, _ = self._strata_for(question)
        centred = features - compared.means.astype(np.float32)[stratum]
        size = compared.counts[stratum, None]
        estimated = question.given == "inputs"
        chances = self._chances if estimated else counts[stratum] / size
        contrast = sums.contrast(centred, belongs @ joining, np.minimum(chances @ joining, 1), size, estimated)
        persistence = sums.persistence(centred, question.scales) if question.scales else None
        return Answer(contrast, sums.shape(centred, self._rng), persistence)

    def _strata_for(self, question: Question) -> tuple[np.ndarray, int]:
        return (self._stratum, self._strata) if question.given == "label" else (np.zeros(self.rows, int), 1)

    def _features(self, question: Question) -> np.ndarray:
        if question.aspect == "inputs":
            return self._basis.input_features(self._x, self._terms)
        if question.aspect == "labels":
            shares = (self._stratum[:, None] == np.arange(self._strata)).astype(np.float32)
            return np.hstack([self._labels, np.abs(self._labels), shares]) if self._numeric else shares
        residuals = self._residuals[:, :1] if self._residuals.shape[1] == 2 else self._residuals
        errors = (self._probes[:, :, None] * residuals[:, None, :]).reshape(self.rows, -1)
        # The size of the errors varies with the inputs in ways that no model here follows.
        noise = np.abs(residuals).sum(axis=1, keepdims=True) * (question.given != "inputs")
        predicted = self._labels - self._residuals
        along = np.einsum("ij,ij->i", self._residuals, predicted - self._mean)[:, None]
        return np.hstack([errors, along, noise])
