"""Every client's scores as columns, from which the page's script draws the client table and chart."""

from __future__ import annotations

from typing import Any

import numpy as np

from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.selection import ALONE
from tailorfed.report.charts import INK, axis, figure, short
from tailorfed.report.wording import (
    VERDICT_WORDS,
    Audience,
    Units,
    client_verdict,
    featured_method,
    has_client_figures,
    visible,
)

MOST_CLIENTS = 10_000
MOST_SCORES = 40_000  # clients times methods, at about 40 bytes each
VERDICTS = list(VERDICT_WORDS)


def client_columns(results: Results) -> dict[str, Any] | None:
    """Returns what report.js draws, or None where no client has figures to list."""
    featured = featured_method(results)
    audience = Audience.of(results)
    methods = results.finished
    if featured is None or audience.member or not has_client_figures(methods[featured]):
        return None
    units = Units.of(results)
    names = _listed(results, featured)

    def columns(method: str) -> dict[str, Any]:
        clients = [methods[method].clients[name] for name in names]
        scores: dict[str, Any] = {"test": [short(client.test) for client in clients]}
        if methods[method].gain is not None:
            scores["gain"] = [short(client.gain) for client in clients]
            for side, key in enumerate(("low", "high")):
                scores[key] = [short(client.interval[side]) if client.interval else None for client in clients]
            scores["verdict"] = [VERDICTS.index(client_verdict(client)) for client in clients]
            scores["chance"] = [client.chance_of_gain for client in clients]
        return scores

    compared = ALONE in methods and featured != ALONE
    offered = [ALONE] if featured == ALONE else [name for name in methods if name != ALONE]
    title = f"gain, {units.gain_unit}" if compared else f"test {units.label}"
    return {
        "noun": audience.noun,
        "names": [visible(name) for name in names],
        "trainRows": [methods[featured].clients[name].n_train for name in names],
        "testRows": [methods[featured].clients[name].n_test for name in names],
        "alone": columns(ALONE)["test"] if compared else None,
        "methods": [{"name": name, **columns(name)} for name in offered],
        "verdicts": [{"key": key, "words": VERDICT_WORDS[key]} for key in VERDICTS],
        "units": {"scale": units.scale, "decimals": units.decimals, "suffix": "%" if units.percent else ""},
        "higherIsBetter": results.higher_is_better,
        "layout": figure(
            [],
            300,
            axis(f"{audience.noun}s, best first", showgrid=False, showticklabels=False),
            axis(title, zeroline=compared, zerolinecolor=INK),
        )["layout"],
    }


def _listed(results: Results, featured: str) -> list[str]:
    """Returns all clients or, of very many, an even sample from the largest gain to the largest loss."""
    names = results.data.clients
    method = results.finished[featured]
    most = min(MOST_CLIENTS, MOST_SCORES // len(results.ranking))
    if len(names) <= most:
        return names
    clients = [method.clients[name] for name in names]
    values = [client.test if method.gain is None else client.gain for client in clients]
    order = np.argsort(np.array(values, dtype=float), kind="stable")
    return [names[i] for i in np.sort(order[np.linspace(0, len(names) - 1, most).round().astype(int)])]
