"""Test scores of new clients against their number of rows, and of any client against the strength of an attack."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tailorfed.report.charts import Panel, axis, figure, label, line_styles, short
from tailorfed.report.wording import Units, counted

_BEYOND_NOISE = ("better", "worse")


@dataclass(frozen=True)
class Trial:
    """A table with a row for each method, and the same figures as a chart."""

    title: str
    along: str  # what the columns count
    steps: list[float]
    headings: list[str]
    scores: dict[str, list[float | None]]
    verdicts: dict[str, list[str | None]]  # against training alone, where that is beyond the noise
    is_spaced: bool = False  # whether the chart puts the steps at equal distances
    intervals: dict[str, list[list[float] | None]] = field(default_factory=dict)  # of the scores


def new_client_trial(results: dict[str, Any]) -> Trial | None:
    if not (served := _having(results, "new_clients")):
        return None
    about = results["new_clients"]
    return Trial(
        f"{counted(len(about['clients']), 'new client')}, by the labelled rows that each gets",
        "labelled rows",
        about["shots"],
        [counted(shots, "row") for shots in about["shots"]],
        {name: [entry["test"]["pooled"] for entry in entries] for name, entries in served.items()},
        {name: [_verdict(entry["gain"]) for entry in entries] for name, entries in served.items()},
        is_spaced=True,
        intervals={name: [entry["test"].get("interval") for entry in entries] for name, entries in served.items()},
    )


def attack_trials(results: dict[str, Any]) -> list[Trial]:
    """The clients that trained, then the new ones with the most rows that they were given."""
    trials = [_attacked("Under FGSM", {name: results["methods"][name] for name in results["ranking"]})]
    if served := _having(results, "new_clients"):
        title = f"New clients with {counted(results['new_clients']['shots'][-1], 'row')}, under FGSM"
        trials.append(_attacked(title, {name: entries[-1] for name, entries in served.items()}))
    return [trial for trial in trials if trial]


def _attacked(title: str, entries: dict[str, dict[str, Any]]) -> Trial | None:
    scores = {
        name: {0.0: entry["test"]["pooled"]} | {own["xi"]: own["test"]["pooled"] for own in entry["fgsm"]}
        for name, entry in entries.items()
        if entry.get("fgsm")
    }
    if not scores:
        return None
    steps = list(next(iter(scores.values())))
    return Trial(
        title,
        "xi, by which each input moves",
        steps,
        [f"xi {xi:g}" if xi else "clean" for xi in steps],
        {name: list(own.values()) for name, own in scores.items()},
        {name: [None] * len(steps) for name in scores},
    )


def _having(results: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: own for name in results["ranking"] if (own := results["methods"][name].get(key))}


def _verdict(gain: dict[str, Any] | None) -> str | None:
    return gain["verdict"] if gain and gain["verdict"] in _BEYOND_NOISE else None


def trial_panel(trial: Trial, units: Units) -> Panel:
    lines = line_styles(trial.scores)
    places = list(range(len(trial.steps))) if trial.is_spaced else trial.steps
    traces = [
        {
            "name": label(name),
            "x": places,
            "y": [None if score is None else short(score * units.scale) for score in scores],
            "hovertext": [
                f"{label(name)}, {heading}: {units.score(score)}"
                for heading, score in zip(trial.headings, scores, strict=True)
            ],
            "hoverinfo": "text",
            "mode": "lines+markers",
            "line": lines[name],
            "marker": {"color": lines[name]["color"], "size": 6},
        }
        for name, scores in trial.scores.items()
    ]
    xaxis = axis(trial.along, showgrid=False, tickvals=places, ticktext=[f"{step:,.10g}" for step in trial.steps])
    yaxis = axis(ticksuffix="%" if units.percent else "", nticks=6)
    legend = {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0}
    drawn = figure(traces, 300 + 20 * (len(traces) // 3), xaxis, yaxis, showlegend=True, legend=legend)
    return Panel(trial.title, f"Test {units.label}, over all their rows together.", drawn)
