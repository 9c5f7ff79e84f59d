"""Learning curves: a panel per method on one scale, which stays readable where fifteen colours would not."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.selection import ALONE
from tailorfed.report.charts import ACCENT, GREY, INK, Panel, axis, figure, short
from tailorfed.report.wording import Units

MOST_POINTS = 200
WORST_SHOWN = 3  # times the worst selected error: one wild round must not flatten every curve

Point = dict[str, Any]


def curve_panels(results: dict[str, Any]) -> list[Panel]:
    units = Units.of(results)
    methods = results["methods"]
    curves = {name: thinned(methods[name]) for name in results["ranking"]}
    curves = {name: curve for name, curve in curves.items() if curve}
    if not curves:
        return []
    selected = {name: [p for p in curves[name] if p["round"] == methods[name]["selected_round"]] for name in curves}
    last_round = max(curve[-1]["round"] for curve in curves.values())

    def trace(points: list[Point], prefix: str = "", **style: Any) -> dict[str, Any]:
        return {
            "x": [point["round"] for point in points],
            "y": [short(point["val"] * units.scale) for point in points],
            "hovertext": [f"{prefix}round {point['round']}: {units.score(point['val'])}" for point in points],
            "hoverinfo": "text",
            "mode": "lines" if len(points) > 1 else "markers",
            **style,
        }

    panels = []
    yaxis = score_axis(results, curves)
    for name, curve in curves.items():
        traces = [
            trace(curve, line={"color": ACCENT, "width": 2}),
            trace(
                selected[name], "selected ", marker={"color": INK, "size": 10, "line": {"color": "white", "width": 2}}
            ),
        ]
        if ALONE in curves and name != ALONE:
            traces.insert(0, trace(curves[ALONE], "alone, ", line={"color": GREY, "width": 1.5, "dash": "dot"}))
        xaxis = axis("round", showgrid=False, **({"dtick": 1} if last_round <= 6 else {"nticks": 6}))
        caption = f"round {methods[name]['selected_round']:,} of {methods[name]['rounds']:,}"
        panels.append(Panel(name, caption, figure(traces, 190, xaxis, yaxis)))
    return panels


def score_axis(results: dict[str, Any], curves: dict[str, list[Point]]) -> dict[str, Any]:
    units = Units.of(results)
    values = [point["val"] for curve in curves.values() for point in curve]
    low = min(values)
    high = max(values)
    if not results["higher_is_better"]:
        high = min(high, WORST_SHOWN * max(min(point["val"] for point in curve) for curve in curves.values()))
    margin = 0.08 * ((high - low) or abs(high) or 1)
    span = [(low - margin) * units.scale, (high + margin) * units.scale]
    return axis(range=span, ticksuffix="%" if units.percent else "", nticks=5)


def thinned(method: dict[str, Any]) -> list[Point]:
    points = [point for point in method["curve"] if point["val"] is not None]
    step = len(points) // MOST_POINTS + 1
    return [
        point
        for i, point in enumerate(points)
        if i % step == 0 or i == len(points) - 1 or point["round"] == method["selected_round"]
    ]
