"""Blends of candidates, from the products of their errors.

With e_m the held-out errors of candidate m (of its probabilities, or of the target) and G_mk = sum e_m . e_k, the
squared error of a blend with shares a is a'Ga. So G is all that choosing needs, and clients' G add up.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

BORROWED_ROWS = (10, 60, 400, 3000)  # how many rows the federation's errors count as, beside a client's own
SHARPNESS = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0)
_PARTS, _JITTER = 3, 1e-10
_DOUBT = 0.5  # standard errors by which a freer choice must be better
_SHARPNESS_PRIOR = 10.0
_SPREAD = 2.0  # rows' worth of error that favours even shares among candidates that cannot be told apart


def products(errors: np.ndarray) -> np.ndarray:
    """G, from [rows, candidates, outputs]."""
    flat = errors.transpose(1, 0, 2).reshape(errors.shape[1], -1).astype(np.float64)
    return flat @ flat.T


def federation_prior(total: np.ndarray, rows: float) -> np.ndarray:
    """G for one typical row. It is made positive, so that a member's false sums cannot stop the others' solvers."""
    values, vectors = np.linalg.eigh((total + total.T) / 2)
    mean = (vectors * values.clip(0)) @ vectors.T / max(rows, 1)
    return mean + np.eye(len(mean)) * _SPREAD * mean.diagonal().min() / max(rows, 1)


def best_shares(matrix: np.ndarray) -> np.ndarray:
    """The least a'Ga over shares that are at least 0 and sum to 1."""
    count, diagonal = len(matrix), matrix.diagonal()
    least = diagonal.min()
    root = np.linalg.cholesky(matrix / (least or 1) + np.diag(_JITTER * (1 + diagonal / (least or 1)))).T
    # The least |root u|^2 + (sum u - 1)^2 lies in the direction of the best shares.
    found, _ = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1], maxiter=100 * count)
    return found / found.sum()


def try_borrowing(errors: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """For each of `BORROWED_ROWS`, a client's squared error beyond the last's, on rows that did not set the shares."""
    parts = [products(part) for part in np.array_split(errors, _PARTS) if len(part)]
    whole, losses = sum(parts), np.zeros(len(BORROWED_ROWS))
    for at, rows in enumerate(BORROWED_ROWS):
        for part in parts:
            shares = best_shares(whole - part + rows * prior)
            losses[at] += shares @ part @ shares
    return losses - losses[-1]


def choose_borrowing(losses: np.ndarray, squares: np.ndarray) -> int:
    """From the sums over clients of `try_borrowing` and of its square. A tie goes to the federation."""
    return BORROWED_ROWS[::-1][int(np.argmin((losses + _DOUBT * np.sqrt(squares.clip(0)))[::-1]))]


def choose_sharpness(log_losses: np.ndarray) -> float:
    """From the summed log loss at each of `SHARPNESS`."""
    return SHARPNESS[int(np.argmin(log_losses + _SHARPNESS_PRIOR * np.log(SHARPNESS) ** 2))]
