"""A stream's report."""

from __future__ import annotations

import datetime
from collections import defaultdict
from typing import Any

import numpy as np

from tailorfed.report import stream_words as words
from tailorfed.report.charts import GREY, GRID, Figure, Panel, axis, figure, label, line_styles, named_axis, short
from tailorfed.report.page import render_page
from tailorfed.report.stream_words import Results

_MOST_PANELS = 24
_MOST_LANES = 200
_MOST_LISTED = 500
_MARKERS = {"real": {"color": "#c2540a", "symbol": "diamond"}, "virtual": {"color": "#1268b3", "symbol": "circle-open"}}
_BASELINE_LINES = {name: {"dash": dash, "width": 1.2} for name, dash in (("frozen", "dash"), ("last-value", "dashdot"))}
_POINT_ROWS, _FEWEST_POINTS = 100, 16  # neighbours on a curve are joined until a point has that many rows
_EPOCH = datetime.datetime(1970, 1, 1)
_DATE_RANGE = (-62_135_596_800, 253_402_300_799)  # seconds of the years 1 to 9999, which an axis's margin may pass


def render_stream(results: Results) -> str:
    alarms = defaultdict(list)
    for alarm in results["alarms"]:
        alarms[alarm["client"]].append(alarm)
    best = results["best_method"]
    clients = results["data"]["clients"]
    panels = {"timeline": _timeline(results, alarms)}
    own_panels = {}
    if best in results["ranking"]:
        panels["curves"] = _curves(results)
        drawn = [name for name in clients if results["methods"][best]["clients"][name].get("curve", {}).get("rows")]
        shown = sorted(drawn, key=lambda name: not alarms[name])[: _MOST_PANELS * (len(clients) > 1)]
        own_panels = {f"client-{at}": _client(results, name, alarms[name]) for at, name in enumerate(shown)}
    return render_page(
        "stream.html",
        {"figures": {name: panel.figure for name, panel in (panels | own_panels).items()}, "clients": None},
        results=results,
        date=results.get("date"),
        words=words,
        units=words.units_of(results),
        panels=panels,
        own_panels=own_panels,
        alarms=alarms,
        most=_MOST_LISTED,
    )


def _x(results: Results, time: Any) -> Any:
    """Plotly reads a date as text."""
    if results["data"]["dated"] and not isinstance(time, str):
        return (_EPOCH + datetime.timedelta(seconds=float(np.clip(time, *_DATE_RANGE)))).isoformat(" ")
    return time


def _time_axis(results: Results, titled: bool = True) -> dict[str, Any]:
    data = results["data"]
    spans = np.array(results["data"]["spans"])
    margin = 0.01 * np.ptp(spans)
    span = [_x(results, float(spans.min() - margin)), _x(results, float(spans.max() + margin))]
    kind = "date" if data["dated"] else "linear"
    return axis(label(data["time"]) * titled, type=kind, range=span, showgrid=False, nticks=9 if titled else 4)


def _rules(times: list[Any], color: str, dash: str = "dot") -> list[dict[str, Any]]:
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": color, "width": 1, "dash": dash}}
    return [{**line, "x0": time, "x1": time, "layer": "below"} for time in times]


def _marks(alarms: list[dict[str, Any]], heights: list[float], size: int, **more: Any) -> list[dict[str, Any]]:
    return [
        {
            "x": [alarm["time"] for alarm, _ in own],
            "y": [height for _, height in own],
            "hovertext": [label(words.alarm_words(alarm), 200) for alarm, _ in own],
            "hoverinfo": "text",
            "mode": "markers",
            "name": f"{kind} drift",
            "marker": {**marker, "size": size, "line": {"width": 1.5, "color": marker["color"]}},
            **more,
        }
        for kind, marker in _MARKERS.items()
        if (own := [pair for pair in zip(alarms, heights, strict=True) if pair[0]["kind"] == kind])
    ]


def _with_legend(traces: list[dict[str, Any]], height: int, results: Results, yaxis: dict[str, Any]) -> Figure:
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0}
    rules = _rules(results["stream"]["changes"], GREY)
    return figure(traces, height, _time_axis(results), yaxis, showlegend=True, legend=legend, shapes=rules)


def _timeline(results: Results, alarms: dict[str, list[dict[str, Any]]]) -> Panel:
    data = results["data"]
    lanes = sorted(sorted(range(len(data["clients"])), key=lambda at: not alarms[data["clients"][at]])[:_MOST_LANES])
    names = [data["clients"][at] for at in lanes]
    spans = {
        "x": [end for at in lanes for end in (*(_x(results, time) for time in data["spans"][at]), None)],
        "y": [end for lane in range(len(lanes)) for end in (lane, lane, None)],
        "mode": "lines",
        "line": {"color": GRID, "width": 6 if len(names) < 60 else 1},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    heights = [float(lane) for lane, name in enumerate(names) for _ in alarms[name]]
    marks = _marks([alarm for name in names for alarm in alarms[name]], heights, 9 if len(heights) < 300 else 5)
    drawn = _with_legend([spans, *marks], 100 + min(24 * len(names), 520), results, named_axis(names, "clients", True))
    caption = "Virtual drift is a change of the inputs alone. Real drift is a change of what they say about the label."
    return Panel("Alarms", caption + f" {len(names)} clients are shown." * (len(names) < len(data["clients"])), drawn)


def _line(results: Results, name: str, curve: dict[str, list[float]]) -> dict[str, Any]:
    units = words.units_of(results)
    rows = np.array(curve["rows"])
    power = 2 if results["metric"] == "rmse" else 1
    joined = max(min(round(_POINT_ROWS / rows.mean()), len(rows) // _FEWEST_POINTS), 1)
    point = np.arange(len(rows)) // joined
    times, scores = (
        np.bincount(point, rows * values) / np.bincount(point, rows)
        for values in (np.array(curve["time"]), np.power(curve["score"], power))
    )
    scores **= 1 / power
    return {
        "x": [_x(results, time) for time in times.tolist()],
        "y": [short(score * units.scale) for score in scores],
        "hovertext": [f"{label(name)}: {units.score(score)}" for score in scores],
        "hoverinfo": "text",
        "mode": "lines" if len(times) > 1 else "markers",
        "name": label(name),
        "line": _style(results, name),
    }


def _style(results: Results, name: str) -> dict[str, Any]:
    """Colours go to the methods first, and the baselines that learn nothing are dashed."""
    trained = [own for own in results["ranking"] if own not in words.BASELINES]
    style = line_styles([*trained, *words.BASELINES])[name]
    return style | _BASELINE_LINES.get(name, {"width": 1.2} if name in words.BASELINES else {})


def _score_axis(results: Results) -> dict[str, Any]:
    if words.units_of(results).percent:
        return axis(ticksuffix="%", range=[0, 102], nticks=6)
    return axis(rangemode="tozero", nticks=6)


def _curves(results: Results) -> Panel:
    traces = [_line(results, name, results["methods"][name]["curve"]) for name in results["ranking"]]
    caption = "Each row was predicted before any model trained on it. A click on a name hides its line."
    title = f"The {words.units_of(results).label} over time"
    return Panel(title, caption, _with_legend(traces, 380, results, _score_axis(results)))


def _client(results: Results, name: str, alarms: list[dict[str, Any]]) -> Panel:
    best = results["best_method"]
    entries = {own: results["methods"][own]["clients"][name] for own in ("naive", best) if own in results["ranking"]}
    traces = [_line(results, method, entry["curve"]) for method, entry in entries.items()]
    if len(traces) > 1:
        traces[0]["line"] = {"color": GREY, "width": 1.2}
    traces += _marks(alarms, [0.0] * len(alarms), 8, cliponaxis=False)
    rules = [rule for own in alarms[:30] for rule in _rules([own["time"]], _MARKERS[own["kind"]]["color"])]
    below_marks = _time_axis(results, titled=False) | {"ticklabelstandoff": 6}
    drawn = figure(traces, 170, below_marks, _score_axis(results), shapes=rules)
    return Panel(name, words.units_of(results).score(entries[best]["test"]), drawn)
