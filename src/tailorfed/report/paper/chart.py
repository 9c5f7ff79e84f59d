"""A chart of lines, and of points with intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tailorfed.report.charts import GREY, GRID, MUTED
from tailorfed.report.paper.svg import Axis, Drawing, shortened

DOTTED = "2 3"
_WIDTH = 440
_LEFT = 72
_RIGHT = _WIDTH - 20
_TOP = 12
_BOTTOM = 320
_LEGEND_TOP = _BOTTOM + 58
_LEGEND_LINE = 18


@dataclass(frozen=True)
class Series:
    """A line. If it has `intervals`, each point gets a dot, and a bar from its low to its high end."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    color: str = GREY
    dashes: str = "none"
    intervals: Sequence[Sequence[float] | None] | None = None


def chart_svg(title: str, series: Sequence[Series], x_axis: Axis, y_axis: Axis) -> str:
    """Draws the series, the first on top, with a legend below of those that have a label."""
    labelled = [one for one in series if one.label]
    drawing = Drawing(_WIDTH, _LEGEND_TOP + _LEGEND_LINE * ((len(labelled) + 1) // 2), title)
    _draw_axes(drawing, x_axis, y_axis)
    for one in reversed(series):
        xs = [x_axis.place(x, _LEFT, _RIGHT) for x in one.x]
        ys = [y_axis.place(y, _BOTTOM, _TOP) for y in one.y]
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        width = 1.8 if one.intervals is None else 1
        drawing.add(
            "polyline", points=points, fill="none", stroke=one.color, stroke_width=width, stroke_dasharray=one.dashes
        )
        for x, y, interval in zip(xs, ys, one.intervals or (), strict=False):
            drawing.add("circle", cx=x, cy=y, r=3, fill=one.color)
            if interval:
                low, high = (y_axis.place(end, _BOTTOM, _TOP) for end in interval)
                drawing.line(x, low, x, high, one.color)
    for number, one in enumerate(labelled):
        x = _LEFT + (_RIGHT - _LEFT) / 2 * (number % 2)
        y = _LEGEND_TOP + _LEGEND_LINE * (number // 2)
        drawing.line(x, y, x + 20, y, one.color, stroke_width=1.8, stroke_dasharray=one.dashes)
        drawing.text(x + 26, y, shortened(one.label, 24))
    return drawing.svg()


def _draw_axes(drawing: Drawing, x_axis: Axis, y_axis: Axis) -> None:
    for value, label in x_axis.ticks().items():
        x = x_axis.place(value, _LEFT, _RIGHT)
        drawing.line(x, _TOP, x, _BOTTOM, GRID)
        drawing.text(x, _BOTTOM + 13, label, "middle", fill=MUTED)
    for value, label in y_axis.ticks().items():
        y = y_axis.place(value, _BOTTOM, _TOP)
        drawing.line(_LEFT, y, _RIGHT, y, GRID)
        drawing.text(_LEFT - 6, y, label, "end", fill=MUTED)
    drawing.add("rect", x=_LEFT, y=_TOP, width=_RIGHT - _LEFT, height=_BOTTOM - _TOP, fill="none", stroke=GREY)
    drawing.text((_LEFT + _RIGHT) / 2, _BOTTOM + 33, shortened(x_axis.title, 56), "middle")
    middle = (_TOP + _BOTTOM) / 2
    drawing.text(10, middle, shortened(y_axis.title, 48), "middle", transform=f"rotate(-90 10 {middle})")
