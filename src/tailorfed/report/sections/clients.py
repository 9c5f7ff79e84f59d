"""Every client's scores as columns, from which the page's script draws the client table and chart."""

from __future__ import annotations

from typing import Any

import numpy as np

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


def client_columns(results: dict[str, Any]) -> dict[str, Any] | None:
    featured = featured_method(results)
    audience = Audience.of(results)
    if featured is None or audience.member or not has_client_figures(results, featured):
        return None
    units = Units.of(results)
    methods = results["methods"]
    names = _listed(results, featured)

    def columns(method: str) -> dict[str, Any]:
        entries = [methods[method]["clients"][name] for name in names]
        scores: dict[str, Any] = {"test": [short(entry["test"]) for entry in entries]}
        if methods[method]["gain"] is not None:
            scores["gain"] = [short(entry["gain"]) for entry in entries]
            for side, key in enumerate(("low", "high")):
                scores[key] = [short(entry["interval"] and entry["interval"][side]) for entry in entries]
            scores["verdict"] = [VERDICTS.index(client_verdict(entry)) for entry in entries]
            scores["chance"] = [entry.get("chance_of_gain") for entry in entries]
        return scores

    compared = ALONE in results["ranking"] and featured != ALONE
    offered = [name for name in results["ranking"] if name != ALONE] or [ALONE]
    title = f"gain, {units.gain_unit}" if compared else f"test {units.label}"
    return {
        "noun": audience.noun,
        "names": [visible(name) for name in names],
        "trainRows": [methods[featured]["clients"][name]["n_train"] for name in names],
        "testRows": [methods[featured]["clients"][name]["n_test"] for name in names],
        "alone": columns(ALONE)["test"] if compared else None,
        "methods": [{"name": name, **columns(name)} for name in offered],
        "verdicts": [{"key": key, "words": VERDICT_WORDS[key]} for key in VERDICTS],
        "units": {"scale": units.scale, "decimals": units.decimals, "suffix": "%" if units.percent else ""},
        "higherIsBetter": results["higher_is_better"],
        "layout": figure(
            [],
            300,
            axis(f"{audience.noun}s, best first", showgrid=False, showticklabels=False),
            axis(title, zeroline=compared, zerolinecolor=INK),
        )["layout"],
    }


def _listed(results: dict[str, Any], featured: str) -> list[str]:
    """All clients or, of very many, an even sample from the largest gain to the largest loss."""
    names = results["data"]["clients"]
    method = results["methods"][featured]
    most = min(MOST_CLIENTS, MOST_SCORES // len(results["ranking"]))
    if len(names) <= most:
        return names
    key = "test" if method["gain"] is None else "gain"
    order = np.argsort(np.array([method["clients"][name][key] for name in names], dtype=float), kind="stable")
    return [names[i] for i in np.sort(order[np.linspace(0, len(names) - 1, most).round().astype(int)])]
