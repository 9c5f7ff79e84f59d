"""Predictions for each row from models that did not see it, and their blend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailorfed.diagnosis.messages import GroupSums, Loss, Ridge


def ridge_predictions(ridge: Ridge, terms: np.ndarray, labels: np.ndarray, ends: Sequence[int]) -> list[np.ndarray]:
    """Returns leave-one-out predictions in closed form, from the first `end` terms for each of `ends`."""
    rotated = terms @ ridge.rotation.astype(np.float32)
    predictions = []
    for end in ends:
        part = rotated[:, :end]
        leverage = np.minimum(np.einsum("ij,ij->i", part, part), 0.99)[:, None]
        predictions.append((part @ ridge.weights[:end].astype(np.float32) - leverage * labels) / (1 - leverage))
    return predictions


def unit_scores(z: np.ndarray, unit_of_row: np.ndarray, units: GroupSums, ends: Sequence[int]) -> list[np.ndarray]:
    """Returns linear discriminants [rows, units] for each block of features, with each row left out of its unit."""
    belongs = np.eye(len(units.counts), dtype=np.float32)[unit_of_row]
    others = units.counts - belongs
    count = others + 1  # as if each unit had one more row, at the centre
    scores = []
    for start, end in zip([0, *ends], ends, strict=False):
        part = z[:, start:end]
        sums = units.sums[:, start:end]
        dot = part @ sums.T
        length = np.einsum("ij,ij->i", part, part)[:, None]
        squared = (sums**2).sum(axis=1) - belongs * (2 * dot - length) - (end - start) * others  # less its noise
        scores.append((dot - belongs * length) / count - squared / (2 * count**2))
    return scores


@dataclass(frozen=True)
class Blend:
    """A weighted sum of predictions: of numbers, or of the logits of classes."""

    experts: np.ndarray  # [experts, outputs, rows]
    truth: np.ndarray  # [outputs, rows]
    offset: np.ndarray | float

    @classmethod
    def of(cls, experts: Sequence[np.ndarray], truth: np.ndarray, offset: np.ndarray | None = None) -> Blend:
        stacked = np.array([expert.T for expert in experts], dtype=np.float32)
        return cls(stacked, np.ascontiguousarray(truth.T), 0.0 if offset is None else offset[:, None])

    def scores(self, weights: np.ndarray) -> np.ndarray:
        flat = weights.astype(np.float32) @ self.experts.reshape(len(weights), -1)
        return flat.reshape(self.truth.shape) + self.offset

    def predict(self, weights: np.ndarray) -> np.ndarray:
        """Returns numbers or probabilities, as [rows, outputs]."""
        scores = self.scores(weights)
        return (scores if len(scores) == 1 else np.exp(_log_softmax(scores))).T

    def loss(self, weights: np.ndarray) -> Loss:
        """Returns the squared error or the log loss, with its derivatives by the weights."""
        scores = self.scores(weights)
        flat = self.experts.reshape(len(weights), -1)
        if len(scores) == 1:
            error = (scores - self.truth).ravel().astype(np.float64)
            return Loss(error @ error / 2, flat @ error, flat.astype(np.float64) @ flat.T)
        logs = _log_softmax(scores)
        chances = np.exp(logs)
        centred = self.experts - np.einsum("eor,or->er", self.experts, chances)[:, None]
        weighted = (centred * np.sqrt(chances)).reshape(flat.shape)
        gradient = flat @ (chances - self.truth).ravel()
        return Loss(-float(np.vdot(logs, self.truth)), gradient, (weighted @ weighted.T).astype(np.float64))


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = np.maximum(scores - scores.max(axis=0), -40, dtype=np.float32)  # subnormal numbers are slow
    return shifted - np.log(np.exp(shifted).sum(axis=0))
