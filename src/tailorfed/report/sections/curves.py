"""Learning curves: a panel per method on one scale, which stays readable where fifteen colours would not."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.results.methods import FinishedMethod, Point
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.selection import ALONE
from tailorfed.report.charts import ACCENT, GREY, INK, Panel, axis, figure, short
from tailorfed.report.wording import Units

MOST_POINTS = 200
_WORST_SHOWN = 3  # times the worst selected error: one wild round must not flatten every curve


def curve_panels(results: Results) -> list[Panel]:
    """Returns a chart for each method that was validated."""
    units = Units.of(results)
    methods = results.finished
    curves = thinned_curves(results)
    if not curves:
        return []
    last_round = max(curve[-1].round for curve in curves.values())

    def trace(points: list[Point], prefix: str = "", **style: Any) -> dict[str, Any]:
        return {
            "x": [point.round for point in points],
            "y": scaled_scores(points, units),
            "hovertext": [f"{prefix}round {point.round}: {units.score(point.val)}" for point in points],
            "hoverinfo": "text",
            "mode": "lines" if len(points) > 1 else "markers",
            **style,
        }

    panels = []
    yaxis = score_axis(results, curves)
    for name, curve in curves.items():
        method = methods[name]
        selected = [point for point in curve if point.round == method.selected_round]
        dot = {"color": INK, "size": 10, "line": {"color": "white", "width": 2}}
        traces = [trace(curve, line={"color": ACCENT, "width": 2}), trace(selected, "selected ", marker=dot)]
        if ALONE in curves and name != ALONE:
            traces.insert(0, trace(curves[ALONE], "alone, ", line={"color": GREY, "width": 1.5, "dash": "dot"}))
        xaxis = axis("round", showgrid=False, **({"dtick": 1} if last_round <= 6 else {"nticks": 6}))
        caption = f"round {method.selected_round:,} of {method.rounds:,}"
        panels.append(Panel(name, caption, figure(traces, 190, xaxis, yaxis)))
    return panels


def score_axis(results: Results, curves: dict[str, list[Point]]) -> dict[str, Any]:
    """Returns one axis that suits all these curves."""
    scores = [[point.val for point in curve if point.val is not None] for curve in curves.values()]
    return axis_for_scores(scores, Units.of(results), results.higher_is_better, ticks=5)


def axis_for_scores(scores: list[list[float]], units: Units, higher_is_better: bool, ticks: int) -> dict[str, Any]:
    """Returns an axis for curves with these scores, which cuts off errors far above every curve's best."""
    low = min(map(min, scores))
    high = max(map(max, scores))
    if not higher_is_better and low >= 0:
        high = min(high, _WORST_SHOWN * max(map(min, scores)))
    margin = 0.08 * ((high - low) or abs(high) or 1)
    span = [(low - margin) * units.scale, (high + margin) * units.scale]
    return axis(range=span, ticksuffix="%" if units.percent else "", nticks=ticks)


def scaled_scores(points: list[Point], units: Units) -> list[float | None]:
    """Returns the points' scores as they are drawn."""
    return [None if point.val is None else short(point.val * units.scale) for point in points]


def thinned_curves(results: Results) -> dict[str, list[Point]]:
    """Returns at most about `MOST_POINTS` scored points of each method that has any."""
    curves = {name: _thinned(method) for name, method in results.finished.items()}
    return {name: curve for name, curve in curves.items() if curve}


def _thinned(method: FinishedMethod) -> list[Point]:
    points = [point for point in method.curve if point.val is not None]
    step = len(points) // MOST_POINTS + 1
    return [
        point
        for index, point in enumerate(points)
        if index % step == 0 or index == len(points) - 1 or point.round == method.selected_round
    ]
