"""The figures of a time to an event, to be saved. The report draws them in a section of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tailorfed.evaluate.results.time_to_event import CurvePoint, RiskGroup
from tailorfed.report.charts import ACCENT, INK, line_styles
from tailorfed.report.paper.chart import DOTTED, Series, chart_svg
from tailorfed.report.paper.exhibit import Cell, Exhibit, Table, estimate_of, headings_of, in_cells
from tailorfed.report.paper.svg import Axis

Curves = Mapping[str, Sequence[CurvePoint]]  # by name


def time_exhibits(observed: Curves, groups: Mapping[str, RiskGroup], horizon: float, target: str) -> Iterator[Exhibit]:
    """Yields the `observed` curves, those of the groups of predicted risk, and their calibration at the horizon."""
    if observed:
        yield _over_time("kaplan-meier", "Observed survival", observed, target)
    if groups:
        curves = {f"HR {name}" if len(groups) > 1 else name: group.curve for name, group in groups.items()}
        yield _over_time("risk-groups", "Survival by predicted risk", curves, target)
    if points := {name: group.at_horizon for name, group in groups.items() if group.at_horizon}:
        yield _calibration(points, f"Calibration at {target} = {horizon:g}")


def _over_time(name: str, title: str, curves: Curves, target: str) -> Exhibit:
    series = []
    predictions = []
    rows: list[list[Cell]] = []
    for (label, curve), style in zip(curves.items(), line_styles(map(str, range(len(curves)))).values(), strict=False):
        times = [0, *(point.time for point in curve)]
        dashes = "none" if style["dash"] == "solid" else "6 3"
        series.append(Series(label, times, [1, *(point.survival for point in curve)], style["color"], dashes))
        if predicted := [point.predicted for point in curve if point.predicted is not None]:
            predictions.append(Series("", times, [1, *predicted], style["color"], DOTTED))
        rows += [[label, at.time, *in_cells(estimate_of(at.survival, at.interval)), at.predicted] for at in curve]
    if predictions:
        series += [Series("predicted", [], [], INK, DOTTED), *predictions]
    x_axis = Axis(target, 0, max(time for one in series for time in one.x) or 1)
    lowest = min(share for one in series for share in one.y)
    svg = chart_svg(title, series, x_axis, Axis("Without the event", max(lowest - 0.05, 0), 1, is_percent=True))
    return Exhibit(name, title, "", Table(["group", "time", *headings_of("without_the_event"), "predicted"], rows), svg)


def _calibration(points: Mapping[str, CurvePoint], title: str) -> Exhibit:
    predicted = [1 - (point.predicted or 0) for point in points.values()]
    observed = [1 - point.survival for point in points.values()]
    intervals = [point.interval and [1 - end for end in reversed(point.interval)] for point in points.values()]
    top = min(1.05 * max(*predicted, *observed, *(interval[1] for interval in intervals if interval)), 1) or 1
    series = [
        Series("groups of risk", predicted, observed, ACCENT, intervals=intervals),
        Series("perfect", [0, top], [0, top], INK, DOTTED),
    ]
    svg = chart_svg(title, series, Axis("Predicted risk", 0, top, True), Axis("Observed share", 0, top, True))
    rows = [
        [name, said, *in_cells(estimate_of(seen, interval))]
        for name, said, seen, interval in zip(points, predicted, observed, intervals, strict=True)
    ]
    return Exhibit("calibration", title, "", Table(["hazard_ratio", "predicted", *headings_of("observed")], rows), svg)
