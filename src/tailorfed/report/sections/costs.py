"""What training cost on the simulated devices: the validation score against time, and against each tier's bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tailorfed.evaluate.results.model import Results
from tailorfed.report.charts import Panel, axis, figure, label, line_styles, short
from tailorfed.report.sections.curves import scaled_scores, score_axis, thinned_curves
from tailorfed.report.wording import MISSING, Units, duration, size

_COSTS = {
    "simulated_seconds": ("Against time", "Simulated time since training began.", duration),
    "bytes": ("Against the devices' traffic", "Bytes up and down on the devices' own links.", size),
    "cloud_bytes": ("Against the cloud's traffic", "Bytes that reach or leave the cloud.", size),
}
_SECONDS = [*(m * 10.0**e for e in range(-6, 1) for m in (1, 3)), 10, 30, 100, 600, 1800, 7200, 36_000, 360_000]
_BYTES = [m * 10.0**e for e in range(16) for m in (1, 3)]
_MOST_TICKS = 7


@dataclass(frozen=True)
class CostRow:
    """One method's row of the table, as text."""

    name: str
    schedule: str
    time: str
    kept: str  # the time until the round that was kept
    devices: str
    cloud: str
    missed: str


def cost_rows(results: Results) -> list[CostRow]:
    """Returns a row for each method, or none where no clock was simulated."""
    rows = []
    for name, method in results.finished.items():
        totals = method.simulated
        if totals is None:
            continue
        seconds = {point.round: point.simulated_seconds for point in method.curve}.get(method.selected_round)
        replies = sum(totals.replies.values())
        missed = replies - totals.replies["counted"]
        rows.append(
            CostRow(
                name=name,
                schedule=totals.schedule,
                time=duration(totals.seconds),
                kept=MISSING if seconds is None else duration(seconds),
                devices=size(totals.bytes.devices),
                cloud=size(totals.bytes.cloud),
                missed=f"{missed:,} of {replies:,}" if totals.bytes.devices else MISSING,
            )
        )
    return rows


def cost_panels(results: Results) -> list[Panel]:
    """Returns a chart for each kind of cost, or none where no clock was simulated."""
    units = Units.of(results)
    methods = results.finished
    curves = {name: curve for name, curve in thinned_curves(results).items() if methods[name].simulated}
    lines = line_styles(curves)
    panels = []
    for field, (title, caption, written) in _COSTS.items():
        traces: list[dict[str, Any]] = []
        for name, curve in curves.items():
            points = [point for point in curve if getattr(point, field)]  # a logarithmic axis has no 0
            if not points:
                continue
            costs = [getattr(point, field) for point in points]
            hover = [
                f"{label(name)}, round {point.round}: {units.score(point.val)} after {written(cost)}"
                for point, cost in zip(points, costs, strict=True)
            ]
            traces.append(
                {
                    "name": label(name),
                    "x": list(map(short, costs)),
                    "y": scaled_scores(points, units),
                    "hovertext": hover,
                    "hoverinfo": "text",
                    "mode": "lines" if len(points) > 1 else "markers",
                    "line": lines[name],
                    "marker": {"color": lines[name]["color"]},
                }
            )
        if traces:
            ticks = _ticks(_SECONDS if written is duration else _BYTES, [x for trace in traces for x in trace["x"]])
            xaxis = axis("logarithmic scale", type="log", tickvals=ticks, ticktext=list(map(written, ticks)))
            legend = {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0}
            height = 280 + 20 * (len(traces) // 3)
            drawn = figure(traces, height, xaxis, score_axis(results, curves), showlegend=True, legend=legend)
            panels.append(Panel(title, caption, drawn))
    return panels


def _ticks(round_values: list[float], values: list[float]) -> list[float]:
    within = [value for value in round_values if min(values) <= value <= max(values)]
    return within[:: len(within) // _MOST_TICKS + 1] if len(within) > 1 else sorted({min(values), max(values)})
