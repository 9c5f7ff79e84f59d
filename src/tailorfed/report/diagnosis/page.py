"""A diagnosis as a page."""

from __future__ import annotations

from typing import Any

from tailorfed.report.charts import SHADES, Panel, axis, figure, label, named_axis, shade_bar
from tailorfed.report.diagnosis import sentences as words
from tailorfed.report.page import render_page

_MOST_CLIENTS = 300
_SIGNED = [[0, "#c2540a"], [0.5, "#f4f7f9"], [1, "#1268b3"]]
_ABOVE_AND_BELOW = "Blue is above the other clients and orange below, in standard deviations."
_CAPTIONS = {
    "inputs": f"The inputs that differ most. {_ABOVE_AND_BELOW}",
    "labels": f"How common each label is, or how large. {_ABOVE_AND_BELOW}",
    "concept": "Along which inputs the labels depart from one model for all. Opposite colours are opposite ways.",
}


def render_diagnosis(findings: dict[str, Any]) -> str:
    """Returns the page as HTML."""
    panels = {
        f"{axis_name}-{aspect}": (_timeline if "timeline" in detail else _profile)(findings, aspect, detail)
        for axis_name, details in findings["details"].items()
        for aspect, detail in details.items()
        if findings[axis_name][aspect] and any(_picture(detail))
    }
    payload = {"figures": {name: panel.figure for name, panel in panels.items()}, "clients": None}
    return render_page("diagnosis.html", payload, findings=findings, words=words, panels=panels)


def _picture(detail: dict[str, Any]) -> list[list[float] | None]:
    """Returns a row for each client, or None for one whose figures are withheld."""
    return detail["timeline"]["moved"] if "timeline" in detail else detail["profile"]["shifts"]


def _rows(
    findings: dict[str, Any], detail: dict[str, Any], groups: list[list[str]]
) -> tuple[list[int], list[str], str]:
    """Returns the clients to draw, group by group, and a sentence if those are not all."""
    place = {name: at for at, name in enumerate(findings["data"]["clients"]) if _picture(detail)[at]}
    names = [name for group in groups for name in group if name in place][:: -(-len(place) // _MOST_CLIENTS)]
    note = f" An even sample of {len(names):,} of the {len(place):,} clients." if len(names) < len(place) else ""
    return [place[name] for name in names], names, note


def _heatmap(values: list[list[float]], names: list[str], columns: list[str], **style: Any) -> dict[str, Any]:
    hover = [
        [f"{label(name)}<br>{label(column)}: {value:g}" for column, value in zip(columns, row, strict=True)]
        for name, row in zip(names, values, strict=True)
    ]
    bar = shade_bar(len=1, lenmode="fraction") if len(names) < 8 else shade_bar()
    return {"type": "heatmap", "z": values, "text": hover, "hoverinfo": "text", "colorbar": bar, **style}


def _height(names: list[str]) -> int:
    return 110 + min(20 * len(names), 420)


def _profile(findings: dict[str, Any], aspect: str, detail: dict[str, Any]) -> Panel:
    rows, names, note = _rows(findings, detail, detail["groups"])
    features = detail["profile"]["features"]
    shifts = [detail["profile"]["shifts"][at] for at in rows]
    reach = min(3, max(0.5, *(abs(value) for row in shifts for value in row)))
    trace = _heatmap(shifts, names, features, colorscale=_SIGNED, zmin=-reach, zmax=reach, xgap=1)
    drawn = figure([trace], _height(names) + 30, named_axis(features), named_axis(names, "clients", downward=True))
    return Panel(words.ASPECTS[aspect], _CAPTIONS[aspect] + note, drawn)


def _timeline(findings: dict[str, Any], aspect: str, detail: dict[str, Any]) -> Panel:
    rows, names, note = _rows(findings, detail, findings["groups"])
    moments = [words.moment(findings, time) for time in detail["timeline"]["times"]]
    moved = [detail["timeline"]["moved"][at] for at in rows]
    trace = _heatmap(moved, names, moments, colorscale=SHADES, zmin=0, zmax=max(0.5, *map(max, moved)))
    ticks = list(range(2, len(moments), 9))
    xaxis = axis(label(findings["data"]["time"]), showgrid=False, tickvals=ticks, ticktext=[moments[t] for t in ticks])
    caption = "Darker is further from the client's own start, in standard deviations. Times are the typical client's."
    drawn = figure([trace], _height(names), xaxis, named_axis(names, "clients", downward=True))
    return Panel(words.ASPECTS[aspect], caption + note, drawn)
