"""Finds how large a difference is, and in which columns, clients and times it lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tailorfed.diagnosis.messages import Aspect
from tailorfed.diagnosis.server.evidence import TINY, Evidence
from tailorfed.diagnosis.server.models import Shared
from tailorfed.diagnosis.server.survey import LEVEL

if TYPE_CHECKING:
    from tailorfed.diagnosis.client.client import Client

_MOST_COLUMNS = 20
_MOST_DRAWN = 8
_MOMENTS = 32


@dataclass(frozen=True)
class Names:
    """The user's names for what is compared."""

    clients: Sequence[str]
    inputs: Sequence[str]  # empty where single inputs mean nothing
    columns: Sequence[str]  # the column that each input comes from
    target: str
    classes: Sequence[str]


@dataclass(frozen=True)
class Feature:
    """One compared feature, with the columns that it comes from."""

    name: str
    columns: tuple[str, ...] = ()
    is_named: bool = True


def features_of(aspect: Aspect, shared: Shared, names: Names) -> list[Feature]:
    """Returns the aspect's features, in the order of `Client._features`."""
    basis = shared.basis

    def named(inputs: np.ndarray, number: int, suffix: str = "") -> Feature:
        known = inputs[inputs >= 0].tolist() if names.inputs else []
        name = " with ".join(names.inputs[at] for at in known) or f"pattern {number}"
        return Feature(name + suffix, tuple(names.columns[at] for at in known), bool(known))

    if aspect == "inputs":
        spreads = range(basis.levels, 2 * basis.levels)
        columns = enumerate(basis.input_columns)
        return [named(inputs, at + 1, " (spread)" if at in spreads else "") for at, inputs in columns]
    if aspect == "labels" and names.classes:
        return [Feature(name, (name,)) for name in names.classes]
    if aspect == "labels":
        ranges = [Feature(f"range {at + 1} of {shared.strata}") for at in range(shared.strata)]
        return [Feature(names.target), Feature(f"{names.target} (spread)"), *ranges]
    terms = [named(inputs, at) for at, inputs in enumerate(basis.columns[: len(shared.probes)])]
    terms[0] = Feature("overall level")
    errors = [term for term in terms for _ in range(shared.outputs)]
    return [*errors, Feature("agreement with the model"), Feature("size of the errors")]


def extent(aspect: Aspect, evidence: Evidence, shared: Shared, features: Sequence[Feature]) -> dict[str, Any]:
    """Returns the size of a difference, and the columns or classes in which it lies."""
    shares = evidence.pooled_shares()
    columns = dict[str, float]()
    clear = evidence.clear_features(LEVEL)
    for at in clear.tolist():
        for column in features[at].columns:
            # The concept's features are uncorrelated parts of the errors, so their shares add up.
            before = columns.get(column, 0.0)
            columns[column] = before + shares[at] / shared.outputs if aspect == "concept" else max(before, shares[at])
    size = shares[evidence.leading_features(_MOST_DRAWN)].max()
    if aspect == "inputs" and columns:
        size = max(columns.values())
    elif aspect == "concept":
        size = max(size, shares[clear].sum() / shared.outputs)
    ranked = sorted(columns.items(), key=lambda item: -item[1])[:_MOST_COLUMNS]
    listed = [{"name": name, "size": _share(share)} for name, share in ranked]
    return {"size": _share(size), "classes" if aspect == "labels" else "columns": listed}


def among_clients(evidence: Evidence, features: Sequence[Feature], names: Sequence[str]) -> dict[str, Any]:
    """Returns the clients that stand apart, and a profile of every client for the picture."""
    shifts, noise = (values[0] for values in evidence.shifts())
    leading = evidence.leading_features(len(features))
    distances = np.sqrt(np.maximum(shifts[:, leading] ** 2 - 4 * noise[:, leading], 0).max(axis=1))
    apart = evidence.unit_p_values()[0] * len(names) < LEVEL
    strongest: dict[tuple[str, ...] | str, int] = {}  # of each column, or pair of them
    named = [at for at in leading.tolist() if features[at].is_named]
    for at in named or leading.tolist():
        strongest.setdefault(features[at].columns or features[at].name, at)
    drawn = list(strongest.values())[:_MOST_DRAWN]
    signal = np.maximum(np.average(shifts[:, drawn] ** 2, axis=0, weights=evidence.overlap[0, :, 0] + TINY), TINY)
    shrunk = shifts[:, drawn] * signal / (signal + noise[:, drawn])
    return {
        "clients": [
            {"name": names[at], "distance": round(float(distances[at]), 3)} for at in _ranked(distances, apart)
        ],
        "profile": {"features": [features[at].name for at in drawn], "shifts": _rounded(shrunk)},
    }


def along_time(evidence: Evidence, clients: Sequence[Client], names: Sequence[str]) -> dict[str, Any]:
    """Returns each client's distance from its start, and the moment that best divides its history."""
    leading = evidence.leading_features(_MOST_DRAWN)
    shifts, noise = (values[..., leading] for values in evidence.shifts())
    shifts = shifts * evidence.weight  # from the mean, not from the others
    noise = noise * evidence.weight**2
    ends = np.cumsum(evidence.rows, axis=1) / evidence.rows.sum(axis=1, keepdims=True)
    moments = (np.arange(_MOMENTS) + 0.5) / _MOMENTS
    period = (ends[:, None] <= moments[:, None]).sum(axis=2)[..., None]
    shifts, noise = (np.take_along_axis(values, period, axis=1) for values in (shifts, noise))
    start = shifts[:, : _MOMENTS // 8].mean(axis=1, keepdims=True)
    start_noise = noise[:, :1] / 2
    moved = np.sqrt(np.maximum(((shifts - start) ** 2 - noise - start_noise).mean(axis=2), 0))

    before = np.cumsum(evidence.excess[..., leading], axis=1) / np.sqrt(evidence.spread[leading] + TINY)
    jumps = np.where((ends > 0) & (ends < 1), (before**2).sum(axis=2) / (ends * (1 - ends) + TINY), 0)
    cuts = ends[np.arange(len(ends)), jumps.argmax(axis=1)]
    times = np.array([client.times_at(np.r_[cut, moments]) for client, cut in zip(clients, cuts, strict=True)])
    changed = evidence.unit_p_values().min(axis=1) * np.count_nonzero(evidence.rows) < LEVEL
    distances = moved.max(axis=1)
    dividing = times[changed, 0]
    if not len(dividing):  # no client shows it alone
        together = (before.sum(axis=0) ** 2).sum(axis=1)[:-1] / ((ends * (1 - ends)).mean(axis=0)[:-1] + 1e-3)
        shared_cuts = ends[:, [together.argmax()]]
        dividing = np.hstack([client.times_at(cut) for client, cut in zip(clients, shared_cuts, strict=True)])
    return {
        "around": float(np.quantile(dividing, 0.5, method="lower")),
        "clients": [
            {"name": names[at], "distance": round(float(distances[at]), 3), "around": float(times[at, 0])}
            for at in _ranked(distances, changed)
        ],
        "timeline": {
            "times": np.quantile(times[:, 1:], 0.5, axis=0, method="lower").tolist(),
            "moved": _rounded(moved),
        },
    }


def _ranked(distances: np.ndarray, chosen: np.ndarray) -> list[int]:
    return [at for at in np.argsort(-distances, kind="stable").tolist() if chosen[at]]


def _share(value: float) -> float:
    return round(float(np.clip(value, 0, 1)), 4)


def _rounded(values: np.ndarray) -> list[list[float]]:
    return values.astype(np.float64).round(2).tolist()
