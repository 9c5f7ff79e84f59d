"""Fits the models that a diagnosis needs, in rounds of summed replies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls

from tailorfed.diagnosis.basis import CLIP, Basis, Scaler
from tailorfed.diagnosis.messages import MOST_OUTPUTS, GroupSums, Ridge, total, whitening

if TYPE_CHECKING:
    from tailorfed.diagnosis.client.client import Client

_MOST_COORDINATES = 1000  # wider inputs are reduced to their principal components
_COMPONENTS = 48
_MIXTURES = 192
_MOST_ERROR_FEATURES = 640  # unless the coordinates alone take more
_PENALTIES = (0.3, 30.0)
_NUMBER_STRATA = 10
_NEWTON_STEPS = 12


@dataclass(frozen=True)
class Shared:
    """What the server knows once the clients have a model of the label in common."""

    basis: Basis
    gram: np.ndarray
    probes: np.ndarray
    classes: int  # 0 for a target of numbers
    strata: int  # of the label: its classes, or ranges of its values
    outputs: int  # of the errors that are compared
    label_variance: float  # of one output


def fit_shared(clients: Sequence[Client], classes: int, by_column: bool) -> Shared:
    """Fits one model for all, and leaves each client with its errors. `classes` is 0 for a target of numbers."""
    rows = sum(client.rows for client in clients)
    basis = _choose_basis(clients, rows, by_column)
    edges = np.arange(classes - 1) + 0.5 if classes else _deciles(clients, rows)
    output_of = np.arange(classes) % MOST_OUTPUTS if classes else None
    products = total(client.adopt(basis, edges, output_of) for client in clients)
    ridges = [Ridge.fit(products, penalty) for penalty in _PENALTIES]
    mean = products.with_labels[0] / rows
    weights = _blend_weights(clients, max(client.try_shared_models(ridges, mean) for client in clients))
    outputs = len(mean) if classes > 2 else 1
    probes = _probes(basis, products.gram / rows, _MOST_ERROR_FEATURES // outputs)
    for client in clients:
        client.keep_label_blend(weights, probes)
    variance = float(np.mean(mean * (1 - mean))) if classes else 1.0
    return Shared(basis, products.gram, probes, classes, len(edges) + 1, outputs, variance)


def fit_local(clients: Sequence[Client], shared: Shared) -> None:
    """Fits a model for each client. From here on, a client's errors are those of that model."""
    weights = _blend_weights(clients, max(client.try_local_models() for client in clients))
    for client in clients:
        client.keep_label_blend(weights, shared.probes)
        client.centre_probes()


def fit_client_chances(panels: Sequence[Sequence[Client]], shared: Shared) -> None:
    """Leaves each client with the chance, from a row's inputs alone, that it belongs to each client of its panel."""
    replies = [[client.term_sums(by_period=False) for client in panel] for panel in panels]
    units = [GroupSums(np.hstack([r.counts for r in panel]), np.vstack([r.sums for r in panel])) for panel in replies]
    rotation, ends = _within_whitening(shared, total(panel.means.T @ panel.sums for panel in units))
    for panel, members in zip(panels, units, strict=True):
        center, centred = _centred(members, rotation)
        for index, client in enumerate(panel):
            experts = client.try_predicting_clients(rotation, ends, center, centred, index)
    _keep_chances([client for panel in panels for client in panel], experts)


def fit_period_chances(clients: Sequence[Client], shared: Shared) -> None:
    """Leaves each client with the chance, from a row's inputs alone, that it belongs to each period."""
    replies = [client.term_sums(by_period=True) for client in clients]
    rotation, ends = _within_whitening(shared, total(reply.means.T @ reply.sums for reply in replies))
    for client in clients:
        client.cut_periods_at_jumps(rotation[: ends[0], : ends[0]])
    replies = [client.term_sums(by_period=True) for client in clients]
    rotation, ends = _within_whitening(shared, total(reply.means.T @ reply.sums for reply in replies))
    everyone = total(_centred(reply, rotation)[1] for reply in replies)
    _keep_chances(clients, max(client.try_predicting_periods(rotation, ends, everyone) for client in clients))


def _keep_chances(clients: Sequence[Client], experts: int) -> None:
    weights = _blend_weights(clients, experts)
    for client in clients:
        client.keep_unit_blend(weights)


def _centred(units: GroupSums, rotation: np.ndarray) -> tuple[np.ndarray, GroupSums]:
    sums = units.sums[:, : len(rotation)]
    center = sums.sum(axis=0) / units.counts.sum()
    return center, GroupSums(units.counts, (sums - units.counts[:, None] * center) @ rotation)


def _within_whitening(shared: Shared, between: np.ndarray) -> tuple[np.ndarray, list[int]]:
    rows = shared.gram[0, 0]
    ends = np.minimum(np.array(shared.basis.ends) - 1, max(shared.basis.coordinates, int(rows) // 8))
    within = (shared.gram[1:, 1:] - between)[: ends[-1], : ends[-1]] / rows
    return whitening(within + 0.005 * np.eye(len(within))), np.unique(ends).tolist()


def _choose_basis(clients: Sequence[Client], rows: int, by_column: bool) -> Basis:
    rng = np.random.default_rng(0)
    center = total(client.input_sums() for client in clients) / rows
    variance = total(client.input_squares(center) for client in clients) / rows
    if not by_column:
        variance = np.full_like(variance, variance.mean())
    scaler = Scaler(center, np.where(variance > (1e-7 * center) ** 2, np.sqrt(variance), np.inf))
    components = None
    spread = np.ones(len(center))
    if len(center) > (_MOST_COORDINATES if by_column else _COMPONENTS):
        directions = rng.standard_normal((len(center), _COMPONENTS + 8))
        for _ in range(3):
            directions = np.linalg.qr(directions)[0].astype(np.float32)
            directions = total(client.scatter_times(scaler, directions) for client in clients) / rows
        vectors, values, _ = np.linalg.svd(directions, full_matrices=False)
        spread = np.sqrt(values[:_COMPONENTS] + 0.01 * values[0] + 1e-12)
        components = (vectors[:, :_COMPONENTS] / spread).astype(np.float32)
    mixtures = min(_MIXTURES, max(8, rows // 8))
    mixing = rng.standard_normal((len(spread), mixtures)) * spread[:, None] / np.linalg.norm(spread)
    mixing = np.vstack([rng.uniform(0, 2 * np.pi, mixtures), mixing * np.resize([1.0, 1.5, 2.5], mixtures)])
    return Basis(scaler, components, mixing.astype(np.float32), by_column)


def _deciles(clients: Sequence[Client], rows: int) -> np.ndarray:
    grid = np.sinh(np.linspace(-1, 1, 2001) * np.arcsinh(100 * CLIP)) / 100  # finest near the mean
    below = np.cumsum(total(client.label_counts(grid) for client in clients))[:-1] / rows
    places = np.searchsorted(below, np.arange(1, _NUMBER_STRATA) / _NUMBER_STRATA)
    return np.unique(grid[np.minimum(places, len(grid) - 1)])


def _probes(basis: Basis, moments: np.ndarray, most: int) -> np.ndarray:
    """Returns uncorrelated versions of the basis' first terms. Each coordinate stays as close to itself as it can."""
    linear = basis.ends[0]
    count = max(linear, min(basis.ends[3], most))
    moments = moments[:count, :count] + 0.02 * np.eye(count)
    values, vectors = np.linalg.eigh(moments[1:linear, 1:linear])
    symmetric = block_diag(1, vectors / np.sqrt(values) @ vectors.T, np.eye(count - linear))
    return symmetric @ whitening(symmetric.T @ moments @ symmetric)


def _blend_weights(clients: Sequence[Client], experts: int) -> np.ndarray:
    """Fits a blend by Newton's method.

    No weight is negative, since that would read a row's label from its own absence in a model.
    """
    weights = np.zeros(experts)
    loss = total(client.blend_loss(weights) for client in clients)
    step = 1.0
    for _ in range(_NEWTON_STEPS):
        hessian = loss.hessian + np.diag(1e-4 * np.diag(loss.hessian) + 1e-3)
        factor = np.linalg.cholesky(hessian)
        aim = nnls(factor.T, np.linalg.solve(factor, hessian @ weights - loss.gradient), maxiter=100 * experts)[0]
        if loss.gradient @ (weights - aim) < max(1.0, 1e-3 * loss.value):
            break
        tried = weights + step * (aim - weights)
        after = total(client.blend_loss(tried) for client in clients)
        if after.value < loss.value:
            weights = tried
            loss = after
            step = 1.0
        else:
            step /= 3
    return weights
