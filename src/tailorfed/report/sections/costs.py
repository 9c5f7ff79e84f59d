"""What training cost on the simulated devices: the validation score against time, and against each tier's bytes."""

from __future__ import annotations

from typing import Any

from tailorfed.report.charts import Panel, axis, figure, label, line_styles, short
from tailorfed.report.sections.curves import score_axis, thinned
from tailorfed.report.wording import MISSING, Units, duration, size

_COSTS = {
    "simulated_seconds": ("Against time", "Simulated time since training began.", duration),
    "bytes": ("Against the devices' traffic", "Bytes up and down on the devices' own links.", size),
    "cloud_bytes": ("Against the cloud's traffic", "Bytes that reach or leave the cloud.", size),
}
_SECONDS = [*(m * 10.0**e for e in range(-6, 1) for m in (1, 3)), 10, 30, 100, 600, 1800, 7200, 36_000, 360_000]
_BYTES = [m * 10.0**e for e in range(16) for m in (1, 3)]
_MOST_TICKS = 7


def cost_rows(results: dict[str, Any]) -> list[dict[str, str]]:
    """A row of the table for each method, or none where no clock was simulated."""
    rows = []
    for name in _timed(results):
        method = results["methods"][name]
        totals = method["simulated"]
        replies = method["simulated"]["replies"]
        kept = [point for point in method["curve"] if point["round"] == method["selected_round"]]
        missed = sum(replies.values()) - replies["counted"]
        rows.append(
            {
                "name": name,
                "schedule": totals["schedule"],
                "time": duration(totals["seconds"]),
                "kept": duration(kept[0]["simulated_seconds"]) if kept else MISSING,
                "devices": size(totals["bytes"]["devices"]),
                "cloud": size(totals["bytes"]["cloud"]),
                "missed": f"{missed:,} of {sum(replies.values()):,}" if totals["bytes"]["devices"] else MISSING,
            }
        )
    return rows


def cost_panels(results: dict[str, Any]) -> list[Panel]:
    units = Units.of(results)
    curves = {name: curve for name in _timed(results) if (curve := thinned(results["methods"][name]))}
    lines = line_styles(curves)
    panels = []
    for key, (title, caption, written) in _COSTS.items():
        traces: list[dict[str, Any]] = [
            {
                "name": label(name),
                "x": [short(point[key]) for point in points],
                "y": [short(point["val"] * units.scale) for point in points],
                "hovertext": [
                    f"{label(name)}, round {point['round']}: {units.score(point['val'])} after {written(point[key])}"
                    for point in points
                ],
                "hoverinfo": "text",
                "mode": "lines" if len(points) > 1 else "markers",
                "line": lines[name],
                "marker": {"color": lines[name]["color"]},
            }
            for name, curve in curves.items()
            if (points := [point for point in curve if point[key]])  # a logarithmic axis has no 0
        ]
        if traces:
            ticks = _ticks(_SECONDS if written is duration else _BYTES, [x for trace in traces for x in trace["x"]])
            xaxis = axis("logarithmic scale", type="log", tickvals=ticks, ticktext=list(map(written, ticks)))
            legend = {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0}
            height = 280 + 20 * (len(traces) // 3)
            drawn = figure(traces, height, xaxis, score_axis(results, curves), showlegend=True, legend=legend)
            panels.append(Panel(title, caption, drawn))
    return panels


def _timed(results: dict[str, Any]) -> list[str]:
    return [name for name in results["ranking"] if results["methods"][name].get("simulated")]


def _ticks(round_values: list[float], values: list[float]) -> list[float]:
    within = [value for value in round_values if min(values) <= value <= max(values)]
    return within[:: len(within) // _MOST_TICKS + 1] if len(within) > 1 else sorted({min(values), max(values)})
