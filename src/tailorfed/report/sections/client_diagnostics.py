"""What methods show of each client: a chart for each number, and strips of small images."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass

import numpy as np

from tailorfed.evaluate.results.model import Results
from tailorfed.report.charts import ACCENT, MOST_NAMED, Panel, axis, figure, label, named_axis, short
from tailorfed.report.wording import Audience

MOST_DOTS = 1000


@dataclass(frozen=True)
class Gallery:
    """The images that one method shows."""

    method: str
    meanings: dict[str, str]  # of each kind of strip
    strips: dict[str, dict[str, list[str]]]  # by client, then by kind: the images as data addresses


def shown_numbers(results: Results) -> list[tuple[str, str, dict[str, float]]]:
    """Returns each number's title, its meaning, and its value for the clients that have one."""
    found = []
    for method_name, method in results.finished.items():
        for name, diagnostic in method.shown.items():
            values = {client: value for client, value in (diagnostic.clients or {}).items() if value is not None}
            if values:
                found.append((f"{method_name}: {name.replace('_', ' ')}", diagnostic.meaning, values))
    return found


def number_panels(results: Results) -> list[Panel]:
    """Returns a chart for each number. A member has only its own value, which needs none."""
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


def galleries(results: Results, pictures: dict[str, dict[str, np.ndarray]]) -> list[Gallery]:
    """Returns the gallery of each method that shows images. `pictures` are by method, then by NAME/CLIENT."""
    found = []
    for method_name, method in results.finished.items():
        images = pictures.get(method_name, {})
        meanings = {name: shown.meaning for name, shown in method.shown.items() if shown.clients is None}
        strips = {}
        for index, client in enumerate(results.data.clients):
            kinds = [name for name in meanings if f"{name}/{index}" in images]
            if kinds:
                strips[client] = {name: list(map(_address, images[f"{name}/{index}"])) for name in kinds}
        if strips:
            found.append(Gallery(method_name, meanings, strips))
    return found


def _address(image: np.ndarray) -> str:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)).save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
