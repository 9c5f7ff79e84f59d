"""How the clients' training rows differ, from counts, sums and sums of squares of at least a few people each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.people import count_people, people_in_groups, person_numbers
from tailorfed.tasks import group_means

MOST_CLIENTS = 1000
MOST_CLASSES = 12
MOST_FEATURES = 8
BLOCK_VALUES = 1 << 20  # bounds the memory of a pass over the inputs


def describe_differences(federation: Federation, show_small: bool = False) -> dict[str, Any] | None:
    """None where no client has enough people. Clients that are each one person are described only together."""
    fewest = 1 if show_small else FEWEST_PEOPLE
    schema = federation.schema
    sizes = federation.train.sizes
    if federation.split.clients_are_people and not show_small:
        train = replace(federation.train, people=np.zeros(len(federation.train), np.int64))
        listed = np.zeros(0, np.int64)
    else:
        # Small clients are not in the overall figures either, from which theirs would follow by subtraction.
        train = _of_clients(federation.train, count_people(federation.train) >= fewest)
        listed = _listed_clients(train.sizes)
    if count_people(train).sum() < fewest:
        return None
    if schema.task == "classification":
        target, target_of = _labels(train, schema, listed, fewest)
    else:
        target, target_of = _target(train, schema, listed)
    inputs, inputs_of = _inputs(train, schema, listed, fewest)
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


def _of_clients(rows: Rows, kept: np.ndarray) -> Rows:
    """The other clients stay, without rows."""
    if kept[rows.sizes > 0].all():
        return rows
    chosen = kept[rows.owners]
    return rows.take(chosen, np.concatenate([[0], np.cumsum(rows.sizes * kept)]))


def _listed_clients(sizes: np.ndarray) -> np.ndarray:
    """Those with training rows; of very many, a sample that spans the smallest to the largest."""
    clients = np.flatnonzero(sizes)
    if len(clients) <= MOST_CLIENTS:
        return clients
    by_size = clients[np.argsort(sizes[clients], kind="stable")]
    return np.sort(by_size[np.linspace(0, len(clients) - 1, MOST_CLIENTS).round().astype(int)])


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _labels(
    train: Rows, schema: Schema, listed: np.ndarray, fewest: int
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A class that only a few people have gets no share, and the other shares are of the remaining rows."""
    classes = len(schema.classes)
    people = person_numbers(train)

    def shares_in(rows: slice) -> np.ndarray:
        y = train.y[rows]
        counts = np.bincount(y, minlength=classes).astype(np.float64)
        counts[(counts > 0) & (people_in_groups(people[rows], y, classes) < fewest)] = np.nan
        return counts / max(np.nansum(counts), 1)

    overall = np.nan_to_num(shares_in(slice(None)))
    kept = np.sort(np.argsort(-overall, kind="stable")[:MOST_CLASSES])
    kept = kept[overall[kept] > 0]
    clients: list[dict[str, Any]] = []
    for client in listed:
        shares = shares_in(train.of(client))
        if np.isnan(shares).any() and (shares > 0).sum() < 2:  # what is left says only that the others are few
            clients.append({"label_shares": None, "label_distance": None})
            continue
        distance = np.abs(np.nan_to_num(shares) - overall).sum() / 2
        clients.append({"label_shares": _two_digits(shares[kept]), "label_distance": round(float(distance), 2)})
    return {"classes": [schema.classes[label] for label in kept], "shares": _two_digits(overall[kept])}, clients


def _two_digits(shares: np.ndarray) -> list[float | None]:
    """Coarse, since the rows that were left out would follow from exact shares."""
    return [None if math.isnan(share) else float(f"{share:.2g}") for share in shares.tolist()]


def _target(train: Rows, schema: Schema, listed: np.ndarray) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    y = train.y.reshape(-1).astype(np.float64) * schema.target_scale + schema.target_mean
    owners = train.owners
    count = len(train.sizes)
    means = group_means(y, owners, count)
    spreads = np.sqrt(group_means((y - means[owners]) ** 2, owners, count))
    clients = [_mean_and_spread(means[client], spreads[client], "target_") for client in listed]
    return _mean_and_spread(y.mean(), y.std()), clients


def _mean_and_spread(mean: float, spread: float, prefix: str = "") -> dict[str, float]:
    """The mean to the third digit of the spread."""
    decimals = 2 - math.floor(math.log10(spread or abs(mean) or 1))
    return {f"{prefix}mean": round(float(mean), decimals), f"{prefix}std": round(float(spread), decimals)}


def _inputs(
    train: Rows, schema: Schema, listed: np.ndarray, fewest: int
) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """None for tokens, whose means mean nothing, and for inputs that never vary."""
    x = train.x.reshape(len(train), -1)
    present = np.flatnonzero(train.sizes)
    nothing: tuple[None, list[dict[str, Any]]] = None, [{} for _ in listed]
    if x.dtype.kind != "f":
        return nothing
    mean, variance = _moments(x)
    people = person_numbers(train)
    varying = np.flatnonzero((variance > 0) & ~_set_by_few(x, people, fewest))
    if len(varying) == 0:
        return nothing
    mean = mean[varying]
    spread = np.sqrt(variance[varying])

    sizes = train.sizes
    names = getattr(schema.inputs, "feature_names", None)
    names = names if names is not None and len(names) == x.shape[1] else None

    def name_of(feature: int) -> str:
        if names is not None:
            return str(names[varying[feature]])
        return f"x[{', '.join(map(str, np.unravel_index(varying[feature], train.x.shape[1:])))}]"

    between = np.zeros(len(varying))
    clients = []
    for block, means in _client_means(train, present):
        shifts = (means[:, varying] - mean) / spread
        between += np.einsum("c,cf,cf->f", sizes[block], shifts, shifts)
        wanted = np.isin(block, listed)
        for client, shift in zip(block[wanted], shifts[wanted], strict=True):
            size = sizes[client]
            own = train.of(client)
            shift = np.where(_set_by_few(x[own], people[own], fewest)[varying], 0, shift)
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


def _set_by_few(x: np.ndarray, people: np.ndarray, fewest: int) -> np.ndarray:
    """For each column, whether only a few people depart from its lowest or its highest value, as in a rare category."""
    few = np.zeros(x.shape[1], bool)
    order = np.argsort(people, kind="stable")
    starts = np.unique(people[order], return_index=True)[1]
    for usual in (x.min(axis=0), x.max(axis=0)):
        departs = x != usual
        if len(starts) < len(x):
            departs = np.logical_or.reduceat(departs[order], starts, axis=0)
        count = departs.sum(axis=0)
        few |= (count > 0) & (count < fewest)
    return few


def _client_means(train: Rows, present: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clients and their mean inputs, a large client by itself and small ones many at a time."""
    x = train.x.reshape(len(train), -1)
    offsets = train.offsets
    first_block, last_block = (offsets[present + side] * x.shape[1] // BLOCK_VALUES for side in (0, 1))
    for block in np.split(present, np.flatnonzero(np.diff(first_block + last_block)) + 1):
        starts = offsets[block]
        ends = offsets[block + 1]
        rows = x[starts[0] : ends[-1]]
        if len(block) == 1:
            sums = rows.sum(axis=0, dtype=np.float64, keepdims=True)  # unlike reduceat, makes no float64 copy
        else:
            sums = np.add.reduceat(rows, starts - starts[0], axis=0, dtype=np.float64)
        yield block, sums / (ends - starts)[:, None]


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance. Measured from the first row, so that a constant column has exactly none."""
    sums = np.zeros(x.shape[1])
    squares = np.zeros(x.shape[1])
    step = max(BLOCK_VALUES // max(x.shape[1], 1), 1)
    for start in range(0, len(x), step):
        block = np.subtract(x[start : start + step], x[0], dtype=np.float64)
        sums += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
    return x[0] + sums / len(x), squares / len(x) - (sums / len(x)) ** 2
