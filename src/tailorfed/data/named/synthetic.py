"""Synthetic(a, b) as in pFedMe: each client labels its own Gaussian inputs with its own linear model."""

from __future__ import annotations

import numpy as np

from tailorfed.data.examples import Examples
from tailorfed.data.features.arrays import ArrayFeatures
from tailorfed.data.owners import Owners
from tailorfed.data.read.arrays.values import check_size, read_target, rows_of
from tailorfed.data.schema import ArrayInputs
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION

DEFAULT_CLIENTS = 100
_FEATURES = 60
_CLASSES = 10


def _spreads(name: str) -> tuple[float, float]:
    _, colon, written = name.partition(":")
    try:
        a, b = map(float, written.split(",")) if colon else (0.5, 0.5)
    except ValueError:
        a = b = -1
    if not (0 <= a <= 100 and 0 <= b <= 100):
        raise InputError(f"{name!r} needs two numbers from 0 to 100, as in synthetic:0.5,0.5.")
    return a, b


def generate(name: str, clients: int, seed: int) -> Examples:
    a, b = _spreads(name)
    rng = np.random.RandomState(seed)  # the published data comes from the legacy generator, drawn in this order
    sizes = 5 * (rng.lognormal(4, 2, clients).astype(np.int64) + 50)
    check_size((int(sizes.sum()), _FEATURES), f"{name} with {clients:,} clients", "Lower --clients.")
    model_means = rng.normal(0, a, clients)
    input_means = rng.normal(rng.normal(0, b, clients)[:, None], 1, (clients, _FEATURES))
    deviations = np.arange(1, _FEATURES + 1) ** -0.6
    owners = Owners.numbered(np.repeat(np.arange(clients), sizes), clients)
    x = np.empty((len(owners.index), _FEATURES), dtype=np.float32)
    y = np.empty(len(x), dtype=np.int64)
    for client, rows in enumerate(owners.rows_by_client()):
        weights = rng.normal(model_means[client], 1, (_FEATURES, _CLASSES))
        biases = rng.normal(model_means[client], 1, _CLASSES)
        x[rows] = inputs = input_means[client] + deviations * rng.standard_normal((len(rows), _FEATURES))
        y[rows] = (inputs @ weights + biases).argmax(axis=1)
    note = f"Generated Synthetic({a:g}, {b:g}): clients of {sizes.min():,} to {sizes.max():,} rows."
    target = read_target(y, "label", CLASSIFICATION, rows_of(name))
    return Examples(name, ArrayFeatures(x, ArrayInputs()), target, owners, notes=(note,))
