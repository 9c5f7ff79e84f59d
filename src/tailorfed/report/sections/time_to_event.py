"""Kaplan-Meier curves, and how well the predicted curves agree with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.time_to_event import CurvePoint, RiskGroup, TimeToEvent
from tailorfed.report.charts import ACCENT, GREY, INK, Figure, Panel, axis, figure, label, line_styles
from tailorfed.report.wording import featured_method

_HEIGHT = 320
_LEGEND = {"orientation": "h", "y": -0.22, "yanchor": "top", "x": 0, "itemclick": False, "itemdoubleclick": False}
_RISK_COLOURS = ("#0072b2", "#009e73", "#e69f00", "#d55e00")


def risk_groups(results: Results) -> dict[str, RiskGroup]:
    """Returns the featured method's risk groups by name."""
    curves = results.time_to_event
    return named_groups(curves, featured_method(results) or "") if curves else {}


def named_groups(curves: TimeToEvent, method: str) -> dict[str, RiskGroup]:
    return {_name(group): group for group in curves.risk_groups.get(method, [])}


def time_to_event_panels(results: Results) -> list[Panel]:
    curves = results.time_to_event
    if curves is None:
        return []
    groups = risk_groups(results)
    panels = []
    if curves.everyone or curves.clients:
        panels.append(_observed_panel(curves, results))
    if groups:
        panels.append(_risk_group_panel(groups, curves.horizon, results.data.target))
    if points := {name: group.at_horizon for name, group in groups.items() if group.at_horizon}:
        panels.append(_calibration_panel(points, curves.horizon, results.data.target))
    return panels


def _name(group: RiskGroup) -> str:
    low, high = group.hazard_ratios
    if low is None:
        return "all rows" if high is None else f"below {high:g}"
    return f"{low:g} or more" if high is None else f"{low:g} to {high:g}"


def _observed_panel(curves: TimeToEvent, results: Results) -> Panel:
    styles = line_styles(map(str, range(len(curves.clients)))).values()
    traces = [
        _line(label(name, 22), curve, [point.survival for point in curve], style | {"width": 1.5})
        for (name, curve), style in zip(curves.clients.items(), styles, strict=False)
    ]
    if curves.everyone:
        survival = [point.survival for point in curves.everyone]
        traces.append(_line("all together", curves.everyone, survival, {"color": INK, "width": 3, "dash": "dash"}))
    caption = "Kaplan-Meier curves of the training rows."
    if 0 < len(curves.clients) < len(results.data.clients):
        caption += " Of the clients, those with the most events are shown."
    return Panel("Observed survival", caption, _over_time(traces, curves.horizon, results.data.target))


def _risk_group_panel(groups: dict[str, RiskGroup], horizon: float, target: str) -> Panel:
    traces = []
    for (name, group), colour in zip(groups.items(), _RISK_COLOURS, strict=False):
        observed = [point.survival for point in group.curve]
        predicted = [point.predicted or 0 for point in group.curve]
        traces.append(_line(name, group.curve, observed, {"color": colour, "width": 2}))
        dotted = _line(f"{name}, predicted", group.curve, predicted, {"color": colour, "width": 1.5, "dash": "dot"})
        traces.append(dotted | {"showlegend": False})
    caption = "Test rows, by predicted hazard ratio. Solid curves are observed, and dotted ones predicted."
    return Panel("Survival by predicted risk", caption, _over_time(traces, horizon, target))


def _line(name: str, curve: Sequence[CurvePoint], values: Sequence[float], style: dict[str, Any]) -> dict[str, Any]:
    times = [0, *(point.time for point in curve)]
    shares = [1, *values]
    return {
        "name": name,
        "x": times,
        "y": shares,
        "hovertext": [f"{name}: {share:.1%} at {time:g}" for time, share in zip(times, shares, strict=True)],
        "hoverinfo": "text",
        "mode": "lines",
        "line": style,
    }


def _over_time(traces: list[dict[str, Any]], horizon: float, target: str) -> Figure:
    mark = {"type": "line", "x0": horizon, "x1": horizon, "yref": "paper", "y0": 0, "y1": 1}
    return figure(
        traces,
        _HEIGHT,
        axis(label(target), rangemode="tozero", showgrid=False),
        axis("without the event", tickformat=".0%"),
        showlegend=True,
        legend=_LEGEND,
        shapes=[mark | {"line": {"color": GREY, "width": 1}}],
    )


def _calibration_panel(points: dict[str, CurvePoint], horizon: float, target: str) -> Panel:
    predicted = [1 - (point.predicted or 0) for point in points.values()]
    observed = [1 - point.survival for point in points.values()]
    intervals = [point.interval or [point.survival] * 2 for point in points.values()]
    above = [point.survival - low for point, (low, _) in zip(points.values(), intervals, strict=True)]
    below = [high - point.survival for point, (_, high) in zip(points.values(), intervals, strict=True)]
    top = min(1.05 * max(*predicted, *(1 - low for low, _ in intervals)), 1.02)
    diagonal: dict[str, Any] = {"x": [0, top], "y": [0, top], "mode": "lines", "hoverinfo": "skip"}
    dots: dict[str, Any] = {
        "x": predicted,
        "y": observed,
        "error_y": {"array": above, "arrayminus": below, "color": ACCENT, "thickness": 1.5},
        "hovertext": [
            f"{name}: {said:.1%} predicted, {seen:.1%} observed"
            for name, said, seen in zip(points, predicted, observed, strict=True)
        ],
        "hoverinfo": "text",
        "mode": "markers",
        "marker": {"color": ACCENT, "size": 9},
    }
    traces = [diagonal | {"line": {"color": GREY, "width": 1, "dash": "dot"}}, dots]
    axes = (axis(title, range=[0, top], tickformat=".0%") for title in ("predicted", "observed"))
    caption = "The share of each group with the event by then, and its 95% interval. On the diagonal they agree."
    return Panel(f"Calibration at {target} = {horizon:g}", caption, figure(traces, _HEIGHT, *axes))
