"""A run's results as a notebook shows and plots them."""

from __future__ import annotations

from typing import Any

from tailorfed.errors import InputError, did_you_mean
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.selection import ALONE
from tailorfed.report.blocks import Block, Heading, Table, as_html
from tailorfed.report.charts import (
    ACCENT,
    INK,
    MOST_NAMED,
    STANDALONE,
    Figure,
    axis,
    figure,
    label,
    line_styles,
    named_axis,
)
from tailorfed.report.sections.curves import scaled_scores, score_axis, thinned_curves
from tailorfed.report.verdict import verdict_sentences
from tailorfed.report.wording import MISSING, Audience, Units, one_line


def results_html(results: Results) -> str:
    """Returns the verdict, the methods ranked, and any warnings."""
    headline, *others = verdict_sentences(results)
    blocks: list[Block] = [Heading(headline), " ".join(others)]
    if results.finished:
        blocks.append(_methods_table(results))
    blocks += [f"{name} failed. {one_line(method.error)}" for name, method in results.failed.items()]
    blocks += [f"Warning: {one_line(warning)}" for warning in results.warnings]
    return as_html(blocks)


def _methods_table(results: Results) -> Table:
    units = Units.of(results)
    rows = []
    for name, method in results.finished.items():
        gain = [units.gain(method.gain.pooled), units.interval(method.gain.interval)] if method.gain else [MISSING] * 2
        rows.append([name, units.score(method.val.pooled), units.score(method.test.pooled), *gain])
    if results.naive is not None:
        rows.append(["naive answer", MISSING, units.score(results.naive.test.pooled), MISSING, MISSING])
    return Table(
        ["method", f"validation {units.label}", f"test {units.label}", "gain over alone", "95% interval"], rows
    )


def results_figure(results: Results, kind: str, method: str) -> Figure:
    """Returns the chart of this kind. `method` is whose gains or scores it shows."""
    kinds = ("gains", "scores", "curves")
    if kind not in kinds:
        raise InputError(f"There is no plot {kind!r}. {did_you_mean(str(kind), kinds)}")
    if kind == "curves":
        return _curves(results)
    return _clients(results, method, shows_gains=kind == "gains" and results.finished[method].gain is not None)


def _clients(results: Results, method: str, shows_gains: bool) -> Figure:
    units = Units.of(results)
    clients = results.finished[method].clients
    figures = {
        name: (client.gain, client.interval) if shows_gains else (client.test, client.test_interval)
        for name, client in clients.items()
    }
    known = {name: (value, ends or [value] * 2) for name, (value, ends) in figures.items() if value is not None}
    names = sorted(known, key=lambda name: known[name][0], reverse=shows_gains or results.higher_is_better)
    values = [known[name] for name in names]
    trace: dict[str, Any] = {
        "x": [value * units.scale for value, _ in values],
        "y": list(range(len(names))),
        "error_x": {
            "array": [(ends[1] - value) * units.scale for value, ends in values],
            "arrayminus": [(value - ends[0]) * units.scale for value, ends in values],
            "thickness": 1,
            "width": 0,
        },
        "mode": "markers",
        "marker": {"color": ACCENT, "size": 8 if len(names) <= MOST_NAMED else 4},
        "hovertext": list(map(label, names)),
        "hoverinfo": "text+x",
    }
    what = f"gain over {ALONE} in {units.gain_unit}" if shows_gains else f"test {units.label}"
    xaxis = axis(f"{label(method)}: {what}, with 95% intervals", zeroline=shows_gains, zerolinecolor=INK)
    yaxis = named_axis(names, f"{Audience.of(results).noun}s, best first", downward=True)
    return figure([trace], 110 + 22 * min(len(names), MOST_NAMED), xaxis, yaxis, **STANDALONE)


def _curves(results: Results) -> Figure:
    curves = thinned_curves(results)
    if not curves:
        raise InputError("The run has no validation rows, and so no learning curves.")
    units = Units.of(results)
    styles = line_styles(curves)
    traces = [
        {
            "x": [point.round for point in curve],
            "y": scaled_scores(curve, units),
            "name": label(name),
            "line": styles[name],
        }
        for name, curve in curves.items()
    ]
    yaxis = score_axis(results, curves) | {"title": {"text": f"validation {units.label}"}}
    return figure(traces, 340, axis("round", showgrid=False), yaxis, showlegend=True, **STANDALONE)
