"""What a search such as `auto` tried, and the blend that each client got."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tailorfed.core.contract.search_pictures import BLEND, SEARCH, TRIED, Fate
from tailorfed.evaluate.results.stored import StoredModel

_LEAST_SHARE = 5e-5  # smaller ones round to zero


class Candidate(StoredModel):
    name: str
    fate: str  # the name of a `Fate`, in lower case
    kept_round: int | None
    error: float | None  # the root of its mean squared held-out error, over the best candidate's


class Search(StoredModel):
    budget: float
    spent: float
    folds: int
    held_out_rows: int
    borrowed_rows: int
    temperature: float
    candidates: list[Candidate]  # best first
    blends: dict[str, dict[str, float]]  # by client, then by candidate: its share


def describe_search(pictures: Mapping[str, np.ndarray], clients: Sequence[str]) -> Search:
    """Returns the search from the arrays that the method shows of itself."""
    budget, spent, folds, held_out, borrowed, sharpness = pictures[SEARCH].tolist()
    candidates = _candidates(_named(pictures, TRIED))
    shares = _named(pictures, BLEND)
    names = [candidate.name for candidate in candidates if candidate.name in shares]
    blends = {}
    if shares:
        for index, client in enumerate(clients):
            used = [name for name in names if shares[name][index] >= _LEAST_SHARE]
            blends[client] = {name: round(float(shares[name][index]), 4) for name in used}
    return Search(
        budget=float(f"{budget:.4g}"),
        spent=float(f"{spent:.4g}"),
        folds=int(folds),
        held_out_rows=int(held_out),
        borrowed_rows=int(borrowed),
        temperature=round(1 / sharpness, 3),
        candidates=candidates,
        blends=blends,
    )


def _candidates(rows: Mapping[str, np.ndarray]) -> list[Candidate]:
    """Each row holds a fate, the kept round (0 for none) and a loss."""

    def badness(name: str) -> tuple[bool, float, str]:
        _, kept_round, loss = rows[name]
        return not kept_round, loss, name

    least = min((loss for _, kept_round, loss in rows.values() if kept_round), default=0)
    candidates = []
    for name in sorted(rows, key=badness):
        fate, kept_round, loss = rows[name]
        error = float(np.sqrt(loss / least)) if kept_round and least else None
        fate_name = Fate(int(fate)).name.lower()
        candidates.append(Candidate(name=name, fate=fate_name, kept_round=int(kept_round) or None, error=error))
    return candidates


def _named(pictures: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in pictures.items() if name.startswith(prefix)}
