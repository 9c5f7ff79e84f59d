"""What `auto` tried and what each client got, for results.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailorfed.core.search import BLEND, SEARCH, TRIED, Fate


def describe_search(pictures: Mapping[str, np.ndarray], clients: Sequence[str]) -> dict[str, Any]:
    """A candidate's `error` is the root of its mean squared held-out error, over the least one's."""
    budget, spent, folds, held_out, borrowed, sharpness = pictures[SEARCH].tolist()
    rows, blends = (_named(pictures, prefix) for prefix in (TRIED, BLEND))
    least = min((loss for _, round, loss in rows.values() if round), default=0)
    tried = [
        {
            "name": name,
            "fate": Fate(int(fate)).name.lower(),
            "kept_round": int(round) or None,
            "error": float(np.sqrt(loss / least)) if round and least else None,
        }
        for name, (fate, round, loss) in sorted(rows.items(), key=lambda row: (not row[1][1], row[1][2], row[0]))
    ]
    names = [own["name"] for own in tried if own["name"] in blends]
    return {
        "budget": float(f"{budget:.4g}"),
        "spent": float(f"{spent:.4g}"),
        "folds": int(folds),
        "held_out_rows": int(held_out),
        "borrowed_rows": int(borrowed),
        "temperature": round(1 / sharpness, 3),
        "candidates": tried,
        "blends": {
            client: {name: round(float(blends[name][at]), 4) for name in names if blends[name][at] >= 5e-5}
            for at, client in enumerate(clients if blends else ())
        },
    }


def _named(pictures: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): own for name, own in pictures.items() if name.startswith(prefix)}
