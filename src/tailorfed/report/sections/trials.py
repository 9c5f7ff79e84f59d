"""Test scores of new clients against their number of rows, and of any client against the strength of an attack."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailorfed.evaluate.results.methods import FinishedMethod
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scores import GainOverAlone, NewClientScores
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


def new_client_trial(results: Results) -> Trial | None:
    """Returns the new clients' scores by the number of rows that they got, if any were held out."""
    about = results.new_clients
    served = _new_client_scores(results)
    if about is None or not served:
        return None
    return Trial(
        f"{counted(len(about.clients), 'new client')}, by the labelled rows that each gets",
        "labelled rows",
        list(about.shots),
        [counted(shots, "row") for shots in about.shots],
        {name: [scores.test.pooled for scores in by_shots] for name, by_shots in served.items()},
        {name: [_verdict(scores.gain) for scores in by_shots] for name, by_shots in served.items()},
        is_spaced=True,
        intervals={name: [scores.test.interval for scores in by_shots] for name, by_shots in served.items()},
    )


def attack_trials(results: Results) -> list[Trial]:
    """Returns the attack on the clients that trained, and then that on the new ones with their most rows."""
    trials = [_attacked("Under FGSM", results.finished)]
    served = _new_client_scores(results)
    if results.new_clients is not None and served:
        title = f"New clients with {counted(results.new_clients.shots[-1], 'row')}, under FGSM"
        trials.append(_attacked(title, {name: by_shots[-1] for name, by_shots in served.items()}))
    return [trial for trial in trials if trial]


def _attacked(title: str, methods: Mapping[str, FinishedMethod | NewClientScores]) -> Trial | None:
    scores = {
        name: {0.0: clean.test.pooled} | {attacked.xi: attacked.test.pooled for attacked in clean.fgsm}
        for name, clean in methods.items()
        if clean.fgsm
    }
    if not scores:
        return None
    steps = list(next(iter(scores.values())))
    return Trial(
        title,
        "xi, by which each input moves",
        steps,
        [f"xi {xi:g}" if xi else "clean" for xi in steps],
        {name: list(by_strength.values()) for name, by_strength in scores.items()},
        {name: [None] * len(steps) for name in scores},
    )


def _new_client_scores(results: Results) -> dict[str, list[NewClientScores]]:
    return {name: method.new_clients for name, method in results.finished.items() if method.new_clients}


def _verdict(gain: GainOverAlone | None) -> str | None:
    return gain.verdict if gain and gain.verdict in _BEYOND_NOISE else None


def trial_panel(trial: Trial, units: Units) -> Panel:
    """Returns the trial as a chart, with a line for each method."""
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
