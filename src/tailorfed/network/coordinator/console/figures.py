"""A team's live figures, drawn as the report draws them."""

from __future__ import annotations

import itertools
from dataclasses import asdict
from typing import Any

from tailorfed.evaluate.results.task_info import MetricInfo
from tailorfed.evaluate.selection import ALONE
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.status import team_collaboration, team_curves, team_status
from tailorfed.network.coordinator.records.teams import OVER, Team
from tailorfed.network.task_code import load_prediction_task, task_methods
from tailorfed.report.charts import GREY, Figure, axis, figure, label, short
from tailorfed.report.sections.collaboration import collaboration_panel
from tailorfed.report.sections.curves import MOST_POINTS, axis_for_scores
from tailorfed.report.wording import VERDICT_WORDS, Units
from tailorfed.tasks import BUILT_IN_METRICS, Metric, find_task

Point = dict[str, Any]  # as the coordinator's records hold it
_COLOURS = ("#1268b3", "#c2540a", "#00866b", "#a8508b", "#b58900", "#1c2530")
_DASHES = ("solid", "dash", "dashdot")


def team_figures(home: Home, team: Team, mapped: str) -> dict[str, Any]:
    """Returns the figures. They hold one collaboration map, that of `mapped` or the first, since each is large."""
    status = team_status(home, team)
    if status["metric"] is None:
        return {"units": None, "curves": None, "mappable": [], "map": None}
    curves = {name: _thinned(curve) for name, curve in team_curves(home, team.id).items()}
    curves = {name: curve for name, curve in curves.items() if curve}
    metric = _metric(team, status["metric"])
    units = Units.for_scores(MetricInfo.of(metric), (curve[-1]["val"] for curve in curves.values()))
    members, maps = team_collaboration(home, team.id)
    mappable = sorted(maps) if len(members) > 1 else []
    mapped = mapped if mapped in mappable else next(iter(mappable), "")
    sign = metric.sign
    rounds = status["round"] if team.state in OVER else status["rounds"]
    return {
        "units": asdict(units) | {"gain_unit": units.gain_unit, "sign": sign, "verdicts": VERDICT_WORDS},
        "curves": _curve_figure(curves, units, sign > 0, rounds) if curves else None,
        "selection": _selection(team, list(curves)),
        "mappable": mappable,
        "map": asdict(collaboration_panel(mapped, maps[mapped], members)) if mapped else None,
    }


def _selection(team: Team, drawn: list[str]) -> str:
    """Returns which round's models the members end with, for the methods that are `drawn`."""
    methods = task_methods(team.task, team.code)
    own = [label for label in drawn if methods[label].selects_itself]
    others = [label for label in drawn if label not in own]
    sentences = []
    if others:
        sentences.append(f"Under {', '.join(others)}, members end with the models of the curve's best round.")
    if own:
        sentences.append(
            f"Under {', '.join(own)}, each member selects its model on its own validation rows, so the curve's best "
            "round does not decide it."
        )
    return " ".join(sentences)


def _metric(team: Team, name: str) -> Metric:
    load_prediction_task(team.task, team.code)
    options = team.task.data_options()
    if options.further_targets and name not in BUILT_IN_METRICS:  # one outcome's own, as in auc_died
        name = next(kind for kind in BUILT_IN_METRICS if name.startswith(f"{kind}_"))
    task = None if options.further_targets else find_task(options.task)
    return BUILT_IN_METRICS[name] if task is None else task.metric(name)


def _thinned(curve: list[Point]) -> list[Point]:
    points = [point for point in curve if point.get("val") is not None]
    return points[:-1][:: len(points) // MOST_POINTS + 1] + points[-1:]


def _curve_figure(curves: dict[str, list[Point]], units: Units, higher_is_better: bool, rounds: int | None) -> Figure:
    lines = itertools.cycle({"color": colour, "dash": dash, "width": 2} for dash in _DASHES for colour in _COLOURS)
    traces = [
        {
            "name": label(f"{name} (alone)" if name == ALONE else name),
            "x": [point["round"] for point in curve],
            "y": [short(point["val"] * units.scale) for point in curve],
            "hovertext": [f"{label(name)}, round {point['round']}: {units.score(point['val'])}" for point in curve],
            "hoverinfo": "text",
            "mode": "lines" if len(curve) > 1 else "markers",
            "line": {"color": GREY, "dash": "dot", "width": 2} if name == ALONE else next(lines),
        }
        for name, curve in curves.items()
    ]
    values = [[point["val"] for point in curve] for curve in curves.values()]
    last = max(rounds or 0, *(curve[-1]["round"] for curve in curves.values()), 1)
    xaxis = axis("round", showgrid=False, range=[0, last], **({"dtick": 1} if last <= 8 else {"nticks": 8}))
    yaxis = axis_for_scores(values, units, higher_is_better, ticks=6)
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
    # With `uirevision`, a method that the user has hidden stays hidden when the next round is drawn.
    return figure(traces, 320, xaxis, yaxis, showlegend=True, legend=legend, uirevision="kept")
