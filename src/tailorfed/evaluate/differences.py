"""How the clients' training rows differ, from counts, sums and sums of squares: what could cross a network."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import group_means

MOST_CLIENTS = 1000
MOST_CLASSES = 12
MOST_FEATURES = 8
BLOCK_VALUES = 1 << 20  # bounds the memory of a pass over the inputs


def describe_differences(federation: Federation) -> dict[str, Any]:
    train, schema = federation.train, federation.schema
    listed = _listed_clients(train.sizes)
    describe_target = _labels if schema.task == "classification" else _target
    target, target_of = describe_target(train, schema, listed)
    inputs, inputs_of = _inputs(train, schema, listed)
    sizes = train.sizes
    return {
        "n_train": {"min": int(sizes.min()), "median": float(np.median(sizes)), "max": int(sizes.max())},
        "labels": target if schema.task == "classification" else None,
        "target": target if schema.task == "regression" else None,
        "inputs": inputs,
        "clients": {
            federation.clients[client]: {"n_train": int(sizes[client]), **target_of[i], **inputs_of[i]}
            for i, client in enumerate(listed)
        },
    }


def _listed_clients(sizes: np.ndarray) -> np.ndarray:
    """Those with training rows; of very many, a sample that spans the smallest to the largest."""
    clients = np.flatnonzero(sizes)
    if len(clients) <= MOST_CLIENTS:
        return clients
    by_size = clients[np.argsort(sizes[clients], kind="stable")]
    return np.sort(by_size[np.linspace(0, len(clients) - 1, MOST_CLIENTS).round().astype(int)])


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _labels(train: Rows, schema: Schema, listed: np.ndarray) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    def shares_in(y: np.ndarray) -> np.ndarray:
        return np.bincount(y, minlength=len(schema.classes)) / max(len(y), 1)

    overall = shares_in(train.y)
    kept = np.sort(np.argsort(-overall, kind="stable")[:MOST_CLASSES])
    clients = []
    for client in listed:
        shares = shares_in(train.y[train.of(client)])
        distance = np.abs(shares - overall).sum() / 2
        clients.append({"label_shares": shares[kept].round(4).tolist(), "label_distance": round(float(distance), 4)})
    return {"classes": [schema.classes[label] for label in kept], "shares": overall[kept].round(4).tolist()}, clients


def _target(train: Rows, schema: Schema, listed: np.ndarray) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    y = train.y.reshape(-1).astype(np.float64) * schema.target_scale + schema.target_mean
    owners, count = train.owners, len(train.sizes)
    means = group_means(y, owners, count)
    spreads = np.sqrt(group_means((y - means[owners]) ** 2, owners, count))
    clients = [{"target_mean": float(means[client]), "target_std": _short(spreads[client])} for client in listed]
    return {"mean": float(y.mean()), "std": _short(y.std())}, clients


def _inputs(train: Rows, schema: Schema, listed: np.ndarray) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """None for tokens, whose means mean nothing, and for inputs that never vary."""
    x, present = train.x.reshape(len(train), -1), np.flatnonzero(train.sizes)
    nothing: tuple[None, list[dict[str, Any]]] = None, [{} for _ in listed]
    if x.dtype.kind != "f":
        return nothing
    mean, variance = _moments(x)
    varying = np.flatnonzero(variance > 0)
    if len(varying) == 0:
        return nothing
    mean, spread = mean[varying], np.sqrt(variance[varying])

    sizes = train.sizes
    names = getattr(schema.inputs, "feature_names", None)
    names = names if names is not None and len(names) == x.shape[1] else None

    def name_of(feature: int) -> str:
        if names is not None:
            return str(names[varying[feature]])
        return f"x[{', '.join(map(str, np.unravel_index(varying[feature], train.x.shape[1:])))}]"

    between, clients = np.zeros(len(varying)), []
    for block, means in _client_means(train, present):
        shifts = (means[:, varying] - mean) / spread
        between += np.einsum("c,cf,cf->f", sizes[block], shifts, shifts)
        wanted = np.isin(block, listed)
        for size, shift in zip(sizes[block[wanted]], shifts[wanted], strict=True):
            most = int(np.abs(shift).argmax())
            clients.append(
                {
                    "input_distance": _short(np.sqrt(np.mean(shift**2))),
                    "input_distance_by_chance": _short(np.sqrt((len(x) / size - 1) / (len(x) - 1))),
                    "top_feature": name_of(most),
                    "top_feature_shift": _short(shift[most]),
                }
            )
    # Adjusted R-squared: many small clients would otherwise seem to explain much by chance alone.
    explained = 1 - (1 - between / len(x)) * (len(x) - 1) / max(len(x) - len(present), 1)
    features = [
        {"name": name_of(feature), "between_clients": round(max(float(explained[feature]), 0.0), 4)}
        for feature in np.argsort(-explained, kind="stable")[:MOST_FEATURES]
    ]
    return {"features": features}, clients


def _client_means(train: Rows, present: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clients and their mean inputs, a large client by itself and small ones many at a time."""
    x, offsets = train.x.reshape(len(train), -1), train.offsets
    first_block, last_block = (offsets[present + side] * x.shape[1] // BLOCK_VALUES for side in (0, 1))
    for block in np.split(present, np.flatnonzero(np.diff(first_block + last_block)) + 1):
        starts, ends = offsets[block], offsets[block + 1]
        rows = x[starts[0] : ends[-1]]
        if len(block) == 1:
            sums = rows.sum(axis=0, dtype=np.float64, keepdims=True)  # unlike reduceat, makes no float64 copy
        else:
            sums = np.add.reduceat(rows, starts - starts[0], axis=0, dtype=np.float64)
        yield block, sums / (ends - starts)[:, None]


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance. Measured from the first row, so that a constant column has exactly none."""
    sums, squares = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    step = max(BLOCK_VALUES // max(x.shape[1], 1), 1)
    for start in range(0, len(x), step):
        block = np.subtract(x[start : start + step], x[0], dtype=np.float64)
        sums += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
    return x[0] + sums / len(x), squares / len(x) - (sums / len(x)) ** 2
