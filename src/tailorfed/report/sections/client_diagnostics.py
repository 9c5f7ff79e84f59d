"""What methods show of each client: a chart for each number, and strips of small images."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorfed.report.charts import ACCENT, MOST_NAMED, Panel, axis, figure, label, named_axis, short
from tailorfed.report.wording import Audience

MOST_DOTS = 1000


@dataclass(frozen=True)
class Gallery:
    method: str
    meanings: dict[str, str]  # of each kind of strip
    strips: dict[str, dict[str, list[str]]]  # by client, then by kind: the images as data addresses


def shown_numbers(results: dict[str, Any]) -> list[tuple[str, str, dict[str, float]]]:
    """Each number's title, its meaning, and its value for the clients that have one."""
    found = []
    for method in results["ranking"]:
        for name, shown in results["methods"][method].get("shown", {}).items():
            if values := {client: value for client, value in shown.get("clients", {}).items() if value is not None}:
                found.append((f"{method}: {name.replace('_', ' ')}", shown["meaning"], values))
    return found


def number_panels(results: dict[str, Any]) -> list[Panel]:
    audience = Audience.of(results)
    return [] if audience.member else [_number_panel(*shown, audience.noun) for shown in shown_numbers(results)]


def _number_panel(title: str, meaning: str, values: dict[str, float], noun: str) -> Panel:
    names = list(values)
    if len(names) > MOST_NAMED:
        names.sort(key=lambda name: -values[name])
        names = [names[i] for i in np.linspace(0, len(names) - 1, min(len(names), MOST_DOTS)).round().astype(int)]
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": [short(values[name]) for name in names],
        "y": list(range(len(names))),
        "marker": {"color": ACCENT, "size": 8 if len(names) <= MOST_NAMED else 4},
        "hovertext": [f"{label(name)}<br>{values[name]:.4g}" for name in names],
        "hoverinfo": "text",
        "cliponaxis": False,
    }
    whole = all(isinstance(value, int) for value in values.values()) and max(map(abs, values.values())) <= 20
    xaxis = axis(rangemode="tozero") | ({"dtick": 1} if whole else {})
    yaxis = named_axis(names, f"{noun}s, highest first", downward=True) | {"showgrid": len(names) <= MOST_NAMED}
    height = 50 + 18 * max(len(names), 5) if len(names) <= MOST_NAMED else 300
    return Panel(title, meaning, figure([trace], height, xaxis, yaxis))


def galleries(results: dict[str, Any], pictures: dict[str, dict[str, np.ndarray]]) -> list[Gallery]:
    found = []
    for method in results["ranking"]:
        own = pictures.get(method, {})
        shown = results["methods"][method].get("shown", {})
        meanings = {name: entry["meaning"] for name, entry in shown.items() if "clients" not in entry}
        strips = {
            client: {name: [_address(image) for image in own[f"{name}/{number}"]] for name in kinds}
            for number, client in enumerate(results["data"]["clients"])
            if (kinds := [name for name in meanings if f"{name}/{number}" in own])
        }
        found += [Gallery(method, meanings, strips)] if strips else []
    return found


def _address(image: np.ndarray) -> str:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)).save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
