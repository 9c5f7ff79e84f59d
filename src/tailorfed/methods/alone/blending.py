"""Blends of candidates, from the products of their errors.

With e_m the held-out errors of candidate m (of its probabilities, or of the target) and G_mk = sum e_m . e_k, the
squared error of a blend with shares a is a'Ga. So G is all that choosing needs, and clients' G add up.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

BORROWED_ROWS = (10, 60, 400, 3000)  # how many rows the federation's errors count as, beside a client's own
SHARPNESS = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0)
_PARTS = 3
_JITTER = 1e-10
_DOUBT = 0.5  # standard errors by which a freer choice must be better
_CLEAR = 2.0  # and by which a single client's must be
_DOUBT_LEVEL = 0.1  # of the error; what `with_doubt` adds to every candidate alike
_SHARPNESS_PRIOR = 10.0
_SPREAD = 2.0  # rows' worth of error that favours even shares among candidates that cannot be told apart


def products(errors: np.ndarray) -> np.ndarray:
    """Returns G, from errors of the shape [rows, candidates, outputs]."""
    flat = errors.transpose(1, 0, 2).reshape(errors.shape[1], errors[:, 0].size).astype(np.float64)
    return flat @ flat.T


def federation_prior(total: np.ndarray, rows: float) -> np.ndarray:
    """Returns G for one typical row. It is made positive, so that a member's false sums cannot stop others' solvers."""
    values, vectors = np.linalg.eigh((total + total.T) / 2)
    mean = (vectors * values.clip(0)) @ vectors.T / max(rows, 1)
    return mean + np.eye(len(mean)) * _SPREAD * mean.diagonal().min() / max(rows, 1)


def with_doubt(prior: np.ndarray, simplest: int, rows: float, doubt: float) -> np.ndarray:
    """Returns the prior with each candidate's deviance raised by `doubt` standard errors of its gap to the simplest.

    Shares sum to 1, so the square of the added vector's blend grows with each share at that rate.
    """
    distances = prior.diagonal() + prior[simplest, simplest] - 2 * prior[simplest]
    margins = doubt * 2 * np.sqrt(distances.clip(0) / max(rows, 1))
    level = np.sqrt(_DOUBT_LEVEL * prior[simplest, simplest])
    added = level + margins / (2 * level or 1)
    return prior + np.outer(added, added)


def best_shares(matrix: np.ndarray) -> np.ndarray:
    """Returns the shares a with the least a'Ga, among those that are at least 0 and sum to 1."""
    count = len(matrix)
    diagonal = matrix.diagonal()
    least = diagonal.min()
    root = np.linalg.cholesky(matrix / (least or 1) + np.diag(_JITTER * (1 + diagonal / (least or 1)))).T
    # The least |root u|^2 + (sum u - 1)^2 lies in the direction of the best shares.
    found, _ = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1], maxiter=100 * count)
    return found / found.sum()


def client_shares(errors: np.ndarray, prior: np.ndarray, borrowed: float, doubt: float = 0) -> tuple[np.ndarray, bool]:
    """Returns a client's shares, and whether it is so clearly unlike the others that it borrows the least.

    With `doubt` the errors are of a deviance, and the gain must also be large. Where no event happened to fall, every
    row gains a little from a lower hazard, which seems clear.
    """
    client_products = products(errors)
    fewest = BORROWED_ROWS[0]
    usual, free = (best_shares(client_products + rows * prior) for rows in (borrowed, fewest))
    # The first test flatters the free shares, and only spares most clients the second.
    gains = _losses(errors, usual) - _losses(errors, free)
    is_clear = _is_clear(gains) and gains.sum() > 2 * doubt**2
    if is_clear and _is_clear(np.subtract(*_losses_apart(errors, prior, (borrowed, fewest)))):
        return free, True
    return usual, False


def try_borrowing(errors: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Returns, for each of `BORROWED_ROWS`, how much more squared error a client has than with the last."""
    losses = _losses_apart(errors, prior, BORROWED_ROWS).sum(axis=1)
    return losses - losses[-1]


def _losses(errors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.square(shares @ errors).sum(axis=1)


def _losses_apart(errors: np.ndarray, prior: np.ndarray, borrowed: Sequence[float]) -> np.ndarray:
    """Returns each row's squared error, [borrowed, rows], under shares that the other parts of the rows chose."""
    whole = products(errors)
    found = []
    for part in np.array_split(errors, min(_PARTS, len(errors))):
        others = whole - products(part)
        found.append([_losses(part, best_shares(others + rows * prior)) for rows in borrowed])
    return np.concatenate(found, axis=1)


def _is_clear(gains: np.ndarray) -> bool:
    return bool(gains.sum() > _CLEAR * np.sqrt(gains @ gains))


def choose_borrowing(losses: np.ndarray, squares: np.ndarray) -> int:
    """Returns the rows to borrow, from the sums of `try_borrowing` and of its square. A tie goes to borrowing more."""
    return BORROWED_ROWS[::-1][int(np.argmin((losses + _DOUBT * np.sqrt(squares.clip(0)))[::-1]))]


def choose_sharpness(log_losses: np.ndarray) -> float:
    """Returns the best sharpness, from the summed log loss at each of `SHARPNESS`."""
    return SHARPNESS[int(np.argmin(log_losses + _SHARPNESS_PRIOR * np.log(SHARPNESS) ** 2))]
