"""What the report's figures share. A figure is a plain dict, because importing Plotly's own classes takes seconds."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tailorfed.evaluate.selection import ALONE
from tailorfed.report.wording import visible

Figure = dict[str, Any]

INK = "#1c2530"
MUTED = "#5d6875"
GREY = "#9aa4af"
GRID = "#e8ebee"
ACCENT = "#3d5a73"
SHADES = [[0, "#f4f7f9"], [0.4, "#8fb0c9"], [1, "#16324a"]]
# The layout of a figure outside the report, on any background and below Plotly's buttons
STANDALONE: Figure = {"template": "none", "paper_bgcolor": "white", "margin": {"l": 8, "r": 12, "t": 32, "b": 8}}
MOST_NAMED = 30  # beyond this many clients, an axis carries no names
TICK_LENGTH = 22
HOVER_LENGTH = 40
# Okabe and Ito's colours, which stay apart for colour-blind readers; after them, dashes tell methods apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2530")
_DASHES = ("solid", "dash", "dashdot", "longdash")


@dataclass(frozen=True)
class Panel:
    """A figure with its title and caption."""

    title: str
    caption: str
    figure: Figure


def label(name: str, most: int = HOVER_LENGTH) -> str:
    """Returns a name from the data as Plotly text, which reads some HTML. Never put one into a `hovertemplate`."""
    name = visible(name)
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[-(most // 2 - 1) :]}"
    return html.escape(name, quote=False)


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    """Returns an axis in the report's style. `options` are Plotly's."""
    plain = {
        "type": "linear",
        "gridcolor": GRID,
        "zeroline": False,
        "ticks": "",
        "automargin": True,
        "fixedrange": True,
    }
    return {**plain, "title": {"text": title, "standoff": 8, "font": {"size": 12}}, **options}


def named_axis(names: Sequence[str], unnamed_title: str = "", downward: bool = False) -> dict[str, Any]:
    """Returns positions with names as ticks. As categories, Plotly would merge 7 with 007, and parse dates."""
    span = [-0.5, len(names) - 0.5][:: -1 if downward else 1]
    if len(names) > MOST_NAMED:
        return axis(unnamed_title, range=span, showgrid=False, showticklabels=False)
    ticks = [label(name, TICK_LENGTH) for name in names]
    return axis(range=span, showgrid=False, tickvals=list(range(len(names))), ticktext=ticks, ticklabelstandoff=4)


def figure(
    traces: list[dict[str, Any]], height: int, xaxis: dict[str, Any], yaxis: dict[str, Any], **more: Any
) -> Figure:
    """Returns a figure in the report's style. `more` goes into its layout."""
    layout = {
        "height": height,
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "font": {"family": "system-ui, 'Segoe UI', 'Liberation Sans', sans-serif", "size": 12, "color": MUTED},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "bordercolor": GREY, "font": {"color": INK}, "align": "left"},
        "dragmode": False,
        "xaxis": xaxis,
        "yaxis": yaxis,
    }
    return {"data": traces, "layout": {**layout, **more}}


def line_styles(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns a colour and a dash for each method. Training alone is grey."""
    others = [name for name in methods if name != ALONE]
    return {
        name: {"color": _COLOURS[n % len(_COLOURS)], "dash": _DASHES[n // len(_COLOURS) % len(_DASHES)], "width": 2}
        for n, name in enumerate(others)
    } | {ALONE: {"color": GREY, "dash": "dot", "width": 1.5}}


def shade_bar(**options: Any) -> dict[str, Any]:
    """Returns the colour bar of a heat map."""
    return {"thickness": 10, "outlinewidth": 0, "len": 160, "lenmode": "pixels", "y": 1, "yanchor": "top", **options}


def short(value: float | None) -> float | None:
    """Rounds a value to enough digits to draw with, which takes a third of the bytes."""
    return None if value is None else float(f"{value:.6g}")
