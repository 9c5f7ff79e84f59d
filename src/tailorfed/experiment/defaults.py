"""The settings that follow from the data when the user gives none."""

from __future__ import annotations

import numpy as np

from tailorfed.data.federation import Federation

_ADAM_LR = 0.003
_LARGEST_LR = 0.05
_CLIENTS_ASKED = 32
_ROWS_ASKED = 128
_ALWAYS_SCORED = 1000  # clients


def default_lr(federation: Federation, optimizer: str, batch_size: int) -> float:
    """For SGD, a step that is stable along the inputs' steepest direction, from one number per client."""
    train = federation.train
    if optimizer == "adam":
        return _ADAM_LR
    if train.x.dtype.kind != "f":
        return _LARGEST_LR
    holders = np.flatnonzero(train.sizes)
    asked = holders[:: -(-len(holders) // _CLIENTS_ASKED)]
    steepness = float(np.median([_steepness(train.x[train.of(client)], batch_size) for client in asked]))
    stable = (2.0 if federation.schema.task == "classification" else 0.25) / steepness
    return float(f"{min(_LARGEST_LR, stable):.2g}")


def _steepness(x: np.ndarray, batch_size: int) -> float:
    """The largest eigenvalue of x'x / n for a batch, with 1 for the bias: the curvature of a linear model's loss."""
    count = min(len(x), batch_size, _ROWS_ASKED)
    rows = x[np.linspace(0, len(x) - 1, count).astype(int)].reshape(count, -1).astype(np.float64)
    return float(np.linalg.eigvalsh(rows @ rows.T + 1)[-1]) / count


def default_eval_every(clients: int, sample: int | None) -> int:
    """In a large population, often enough that scoring everyone costs no more than the rounds between."""
    return 1 if sample is None or clients <= _ALWAYS_SCORED else max(clients // sample, 1)
