"""A forest plot: a line for each estimate, with its interval drawn and written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tailorfed.evaluate.results.evidence import Estimate
from tailorfed.report.charts import ACCENT, GRID, INK, MUTED
from tailorfed.report.paper.svg import Axis, Drawing, shortened

_ROWS = 290
_LEFT = 310
_RIGHT = 600
_TEXTS = 620
_TEXT_WIDTH = 170
_LINE = 19


@dataclass(frozen=True)
class ForestRow:
    label: str
    rows: int | None
    estimate: Estimate | None
    texts: Sequence[str]  # under the headings to the right
    is_summary: bool = False
    has_point: bool = True
    starts_block: bool = False


def forest_svg(
    title: str, heading: str, headings: Sequence[str], rows: Sequence[ForestRow], axis: Axis, reference: float | None
) -> str:
    """Draws the rows. `heading` is over their labels, and a dashed line marks the `reference`."""
    width = _TEXTS + _TEXT_WIDTH * len(headings)
    bottom = _LINE * (len(rows) + 1) + 6
    drawing = Drawing(width, bottom + 44, title)
    for value, label in axis.ticks().items():
        x = axis.place(value, _LEFT, _RIGHT)
        drawing.line(x, _LINE, x, bottom, GRID)
        drawing.text(x, bottom + 11, label, "middle", fill=MUTED)
    drawing.text((_LEFT + _RIGHT) / 2, bottom + 31, shortened(axis.title, 56), "middle")
    if reference is not None:
        x = axis.place(reference, _LEFT, _RIGHT)
        drawing.line(x, _LINE, x, bottom, MUTED, stroke_dasharray="3 3")
    _write(drawing, 8, heading, "Rows", headings, "bold")
    drawing.line(0, _LINE, width, _LINE, INK)
    for number, row in enumerate(rows):
        y = _LINE * (number + 1.5) + 3
        if row.starts_block and number:
            drawing.line(0, y - _LINE / 2, width, y - _LINE / 2, GRID)
        count = "" if row.rows is None else f"{row.rows:,}"
        _write(drawing, y, row.label, count, row.texts, "bold" if row.is_summary else "normal")
        if row.estimate is not None:
            _draw_estimate(drawing, y, row, row.estimate, axis)
    return drawing.svg()


def axis_for(title: str, estimates: Sequence[Estimate], is_percent: bool) -> Axis:
    """Returns an axis for all values and nearly all intervals. A few huge ones must not flatten the others."""
    values = [estimate.value for estimate in estimates]
    intervals = [estimate.interval for estimate in estimates if estimate.interval]
    spared = len(intervals) // 10
    lows = sorted(low for low, _ in intervals)[spared:]
    highs = sorted((high for _, high in intervals), reverse=True)[spared:]
    return Axis.around(title, [*values, *lows[:1], *highs[:1]], is_percent)


def _write(drawing: Drawing, y: float, label: str, count: str, texts: Sequence[str], weight: str) -> None:
    drawing.text(0, y, shortened(label, 36), font_weight=weight)
    drawing.text(_ROWS, y, count, "end", font_weight=weight)
    for column, text in enumerate(texts):
        drawing.text(_TEXTS + _TEXT_WIDTH * column, y, text, font_weight=weight)


def _draw_estimate(drawing: Drawing, y: float, row: ForestRow, estimate: Estimate, axis: Axis) -> None:
    ends = estimate.interval or [estimate.value] * 2
    x, low, high = (axis.place(value, _LEFT, _RIGHT) for value in (estimate.value, *ends))
    if row.is_summary and estimate.interval:
        drawing.add("polygon", points=f"{low:.1f},{y} {x:.1f},{y - 6} {high:.1f},{y} {x:.1f},{y + 6}", fill=INK)
        return
    drawing.line(low, y, high, y, ACCENT, stroke_width=1.5 if row.has_point else 4)
    if row.has_point:
        drawing.add("rect", x=x - 3.5, y=y - 3.5, width=7, height=7, fill=ACCENT)
    for is_cut, tip, back in ((ends[0] < axis.low, low, low + 6), (ends[1] > axis.high, high, high - 6)):
        if is_cut:
            drawing.add("polygon", points=f"{tip},{y} {back},{y - 4} {back},{y + 4}", fill=ACCENT)
