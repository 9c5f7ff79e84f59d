"""What a client's inputs say about its labels, by kernel ridge regression on a few hundred of its own rows.

Its errors are watched rather than those of the model in training, which hides a change by adapting to it, and which
gets worse when only other clients have changed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from tailorfed.streams.detectors.series import inflation, squared_distances, standardized

_REACHES = (0.7, 5.0)  # of the kernel, in mean squared distances
_RIDGES = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_SHARED = (0.0, 0.6)  # how alike the old and the new concept may be, if they are not the same
_AMPLE_OVERLAP = 0.5
_LEAST_TRUST = 0.4
_LEAST_GAIN = 0.02  # of the squared error


class Ridge(NamedTuple):
    reach: float
    ridge: float
    coefficients: np.ndarray
    residuals: np.ndarray  # of each row, from a fit without it


def targets(y: np.ndarray, classes: int) -> np.ndarray:
    """Returns one-hot rows or, with 0 classes, the numbers themselves."""
    return (y[:, None] == np.arange(classes) if classes else y[:, None]).astype(np.float64)


def fit(x: np.ndarray, wanted: np.ndarray) -> Ridge:
    """Returns the regression whose kernel width and ridge have the least leave-one-out error."""
    z = standardized(x, x)
    centered = wanted - wanted.mean(axis=0)
    distances = squared_distances(z, z)
    fits = []
    for reach in np.multiply(_REACHES, max(distances.mean(), 1e-9)):
        values, vectors = np.linalg.eigh(np.exp(-distances / reach))
        for ridge in _RIDGES:
            shrunk = vectors / (values + ridge)
            coefficients = shrunk @ (vectors.T @ centered)
            fits.append(Ridge(reach, ridge, coefficients, coefficients / (shrunk * vectors).sum(axis=1)[:, None]))
    return min(fits, key=lambda candidate: np.square(candidate.residuals).sum())


def predict(x: np.ndarray, known: np.ndarray, wanted: np.ndarray, reach: float, coefficients: np.ndarray) -> np.ndarray:
    distances = squared_distances(standardized(x, known), standardized(known, known))
    return wanted.mean(axis=0) + np.exp(-distances / reach) @ coefficients


def evidence_of_change(x: np.ndarray, wanted: np.ndarray, old: int) -> float:
    """Returns the evidence, in standard errors, that the first `old` rows are labelled otherwise than the rest.

    Knowing a row's period then helps to predict it. But where old and new inputs overlap little, that helps anyway, as
    one fit serves two regions badly. There it must help more than a guess of the period does, or the new labels must
    go against the old.
    """
    one = fit(x, wanted)
    z = standardized(x, x)
    is_old = np.arange(len(x)) < old
    kernel = np.exp(-squared_distances(z, z) / one.reach)
    centered = wanted - wanted.mean(axis=0)
    together = np.square(one.residuals).sum(axis=1)

    def losses(chance_old: np.ndarray) -> np.ndarray:
        periods = np.sqrt(np.column_stack([chance_old, 1 - chance_old]))
        found = [together]
        for shared in _SHARED:
            inverse = np.linalg.inv(kernel * (shared + (1 - shared) * periods @ periods.T) + one.ridge * np.eye(len(x)))
            found.append(np.square(inverse @ centered / inverse.diagonal()[:, None]).sum(axis=1))
        return min(found, key=np.sum)

    def evidence(gains: np.ndarray) -> float:
        noise = gains.std() * np.sqrt(inflation(gains[:old, None])[0] / len(gains))
        return float(gains.mean() / noise) if gains.mean() > _LEAST_GAIN * together.mean() else 0.0

    known = losses(is_old.astype(np.float64))
    if not (helps := evidence(together - known)):
        return 0.0
    guessed = _guessed(x, is_old)
    overlap = np.sqrt(guessed * (1 - guessed)).mean() / is_old.std()  # Bhattacharyya's coefficient
    if overlap >= _AMPLE_OVERLAP:
        return helps
    beyond_guessing = evidence(losses(guessed) - known) * max((overlap / _AMPLE_OVERLAP) ** 2, _LEAST_TRUST)
    return min(helps, max(beyond_guessing, _contradiction(x, wanted, old)))


def _guessed(x: np.ndarray, is_old: np.ndarray) -> np.ndarray:
    """Returns each row's chance of being old, from its inputs and the other rows."""
    scores = is_old - fit(x, targets(is_old, 0)).residuals[:, 0]
    old = scores[is_old].mean()
    new = scores[~is_old].mean()
    variance = max(np.var(scores - np.where(is_old, old, new)), 1e-9)
    return expit(max(old - new, 0) * (scores - (old + new) / 2) / variance + logit(is_old.mean()))


def _contradiction(x: np.ndarray, wanted: np.ndarray, old: int) -> float:
    """Returns how much worse than unrelated the old rows' predictions for the new ones are, in standard errors."""
    ridge = fit(x[:old], wanted[:old])
    outputs = predict(x[old:], x[:old], wanted[:old], ridge.reach, ridge.coefficients)
    new = wanted[old:]
    agreement = ((outputs - outputs.mean(axis=0)) * (new - new.mean(axis=0))).sum(axis=1)
    return float(-agreement.mean() * np.sqrt(len(new) / inflation(agreement[:, None])[0]) / (agreement.std() + 1e-12))
