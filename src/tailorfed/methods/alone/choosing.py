"""Each learner's best setting and the shares of their blend, from a client's held-out predictions alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from tailorfed.methods.alone import blending
from tailorfed.methods.alone.rows import Fits, LocalRows

_PARTS = 5
_SPREAD = 2.0  # rows' worth of error that favours even shares among learners that cannot be told apart
_LEAST_SHARE = 0.02  # a learner with less is not worth storing


@dataclass(frozen=True)
class Choice:
    settings: dict[str, int]  # of the learners that have a share
    shares: dict[str, float]
    sharpness: float
    smoothing: float

    def predict(self, fits: Mapping[str, Fits], rows: np.ndarray, has_classes: bool) -> np.ndarray:
        mean = sum(share * fits[name].held_out[self.settings[name], rows] for name, share in self.shares.items())
        if not has_classes:
            return np.asarray(mean)
        sharpened = softmax(self.sharpness * np.log(np.asarray(mean) + 1e-12), axis=1)
        return (1 - self.smoothing) * sharpened + self.smoothing / sharpened.shape[1]


def choose(rows: LocalRows, fits: Mapping[str, Fits]) -> tuple[Choice, np.ndarray]:
    """Returns the choice, and held-out predictions for as many of the first rows as every learner has predicted.

    Each part of those is predicted under the choice that the other parts make, so that choosing flatters nothing.
    """
    count = min(learner.held_out.shape[1] for learner in fits.values())
    losses = {name: learner.losses(rows, count) for name, learner in fits.items()}
    everything = np.arange(count)
    held_out = np.zeros((count, rows.outputs))
    for part in np.array_split(everything, min(_PARTS, count)):
        choice = _chosen(rows, fits, losses, np.delete(everything, part))
        held_out[part] = choice.predict(fits, part, bool(rows.classes))
    return _chosen(rows, fits, losses, everything), held_out


def _chosen(rows: LocalRows, fits: Mapping[str, Fits], losses: Mapping[str, np.ndarray], by: np.ndarray) -> Choice:
    settings = {name: int(by_setting[:, by].sum(axis=1).argmin()) for name, by_setting in losses.items()}
    each = np.stack([fits[name].held_out[setting, by] for name, setting in settings.items()], axis=1)
    products = blending.products(rows.errors(each, by))
    spread = _SPREAD * products.diagonal().min() / max(len(by), 1)
    shares = blending.best_shares(products + spread * np.eye(len(fits)))
    shares = np.where(shares < _LEAST_SHARE, 0, shares)
    shares /= shares.sum()
    sharpness = 1.0
    smoothing = 0.0
    if rows.classes:
        smoothing = 0.5 / (len(rows) + 1)
        logits = np.multiply.outer(blending.SHARPNESS, np.log(shares @ each + 1e-12))
        chances = np.exp(logits[:, np.arange(len(by)), rows.y[by]] - logsumexp(logits, axis=2))
        sharpness = blending.choose_sharpness(-np.log(chances + smoothing / rows.classes).sum(axis=1))
    kept = {name: float(share) for name, share in zip(fits, shares, strict=True) if share}
    return Choice({name: settings[name] for name in kept}, kept, sharpness, smoothing)
