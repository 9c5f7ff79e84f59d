"""A team's results.json, from its members' sums. It has the form that `results` gives, without `differences`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.data.federation import SplitDescription
from tailorfed.data.schema import Schema
from tailorfed.evaluate import paired_sums, results
from tailorfed.evaluate.gains import NOT_REPORTED, PROPORTIONS, VERDICTS, Gains, with_intervals
from tailorfed.evaluate.metrics import METRICS, metrics_for
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.scores import SPLITS, intervals, nullable, over_clients
from tailorfed.evaluate.selection import ALONE, Validation
from tailorfed.evaluate.site_scores import (
    OWN_VARIANCE,
    MethodScores,
    SiteScores,
    check_site_scores,
    describe_site_scores,
    site_scores,
)
from tailorfed.evaluate.tallies import ROWS, tally_scores, tally_size

__all__ = ["SiteScores", "build_team_results", "check_site_scores", "describe_site_scores", "site_scores"]

MOST_NAMED = 5

Told = dict[str, MethodScores]  # what one member told, by method


def build_team_results(
    sites: Mapping[str, SiteScores | None],
    sizes: Mapping[str, tuple[int, int, int]],
    outcomes: Mapping[str, Outcome],
    schema: Schema,
    metric: str,
    about: dict[str, Any],
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
) -> dict[str, Any]:
    """`sites` has None for a member that has not reported. `sizes` count training, validation and test rows."""
    told: dict[str, Told] = {}
    warnings = list(warnings)
    for member, scores in sites.items():
        told[member] = {}
        if scores is not None:
            try:
                check_site_scores(scores, {*outcomes, ALONE}, metric, schema)
                told[member] = scores.methods
            except ValueError as error:
                warnings.append(f"The scores from {member} could not be used. {error}")
    outcomes = {
        name: outcome
        if outcome.error is not None or any(name in methods for methods in told.values())
        else replace(outcome, error="No member reported scores for it.")
        for name, outcome in outcomes.items()
    }
    finished = [name for name, outcome in outcomes.items() if outcome.error is None]
    # Methods are compared on the same rows: those of the members that have scores for all of them.
    complete = [methods for methods in told.values() if all(name in methods for name in finished)]
    counts = np.array([sizes.get(member, (0, 0, 0)) for member in sites], np.int64).reshape(-1, 3).T

    validations, scored = {}, {}
    for name in finished:
        pool = complete or [methods for methods in told.values() if name in methods]
        score, loss = tally_scores(metric, np.sum([methods[name].val for methods in pool], axis=0), schema)
        validations[name] = Validation([score], [loss])
        compared = name != ALONE and ALONE in finished
        scored[name] = _scores(name, told, pool, counts, compared, metric, schema)

    seed = about.get("seed")
    return results.assemble(
        outcomes,
        validations,
        scored,
        metric,
        seeds=[seed if isinstance(seed, int) else 0],
        notes=[*notes, *_notes(metric, schema)],
        warnings=[*warnings, *_absences(told, finished, bool(complete))],
        about=about,
        data=results.describe_data(schema, list(sites), counts, SplitDescription()),
        differences=None,
    )


def _total(pool: Sequence[Told], name: str, metric: str, schema: Schema) -> np.ndarray:
    return sum((np.array(methods[name].test[metric]) for methods in pool), np.zeros(tally_size(metric, schema)))


def _own_score(methods: Told, name: str, metric: str, schema: Schema) -> float:
    if name not in methods:
        return np.nan
    scores = methods[name]
    score = scores.auc if metric == "auc" else tally_scores(metric, np.array(scores.test[metric]), schema)[0]
    return np.nan if score is None else score


def _scores(
    name: str, told: dict[str, Told], pool: list[Told], counts: np.ndarray, compared: bool, metric: str, schema: Schema
) -> dict[str, Any]:
    names = metrics_for(schema.task)
    of_members = {by: np.array([_own_score(methods, name, by, schema) for methods in told.values()]) for by in names}
    of_all = {
        by: tally_scores(by, _total(pool, name, by, schema), schema)[0] if by in pool[0][name].test else None
        for by in names
    }
    gains = None
    if compared:
        pool = [methods for methods in pool if ALONE in methods]
        each = [[methods] if name in methods and ALONE in methods else [] for methods in told.values()]
        imaginary = None
        if metric == "log_loss" and (rows := _total(pool, name, metric, schema)[ROWS]):
            imaginary = _paired(pool, name)[2] / rows  # as in `gains`, from every member's rows
        of_each = _gains(each, name, metric, schema, imaginary)
        gains = (
            replace(of_each, reported=np.array([bool(group) for group in each])),
            _gains([pool], name, metric, schema, imaginary),
        )
    return describe_scores(metric, list(told), counts, of_members, of_all, gains)


def _paired(group: list[Told], name: str) -> np.ndarray:
    return np.sum([np.array(methods[name].paired) for methods in group], axis=0)


def _gains(groups: list[list[Told]], name: str, metric: str, schema: Schema, imaginary: float | None) -> Gains:
    with np.errstate(all="ignore"):  # too few rows, or absurd sums, give no interval
        gain, centre, variance, rows = np.array([_gain(group, name, metric, schema, imaginary) for group in groups]).T
        return with_intervals(metric, gain, centre, np.where(variance < np.inf, variance, np.nan), rows)


def _gain(
    group: list[Told], name: str, metric: str, schema: Schema, imaginary: float | None
) -> tuple[float, float, float, float]:
    """Over the group's rows together: the gain, the centre and variance of its interval, and the rows."""
    ours, theirs = (_total(group, side, metric, schema) for side in (name, ALONE))
    rows = ours[ROWS]
    if rows == 0:
        return np.nan, np.nan, np.nan, 0
    if len(group) == 1:
        scores = np.array([_own_score(group[0], side, metric, schema) for side in (name, ALONE)])
    else:
        scores = np.array([tally_scores(metric, side, schema)[0] for side in (ours, theirs)], float)
    gain = scores[0] - scores[1] if METRICS[metric].higher_is_better else scores[1] - scores[0]
    sums = _paired(group, name)
    if metric in PROPORTIONS:
        return gain, *paired_sums.proportions_centre_and_variance(sums), rows
    if metric in OWN_VARIANCE and len(group) == 1:
        own = group[0][name].variance
        variance = np.nan if own is None else own
    elif metric == "auc":
        variance = sums[0] / rows**2
    elif metric == "rmse":
        variance = paired_sums.rmse_variance(sums, ours, theirs)
    else:
        variance = paired_sums.mean_loss_variance(sums, rows, sums[2] / rows if imaginary is None else imaginary)
    return gain, gain, variance * (np.square(schema.target_scale) if schema.task == "regression" else 1), rows


def _notes(metric: str, schema: Schema) -> list[str]:
    if metric == "auc":
        return [
            "The AUC of all members' rows together, its gain and that gain's interval are approximate: they come from "
            "counts of rows in bands of the score. Each member's own figures are exact."
        ]
    if schema.task == "classification":
        return ["There is no AUC of all rows together: members send the counts for it only when AUC is the metric."]
    return []


def _absences(told: dict[str, Told], finished: list[str], any_complete: bool) -> list[str]:
    def listed(members: list[str]) -> str:
        more = len(members) - MOST_NAMED
        return ", ".join(members[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")

    warnings = []
    if silent := [member for member, methods in told.items() if not methods]:
        warnings.append(f"No scores came from {listed(silent)}, so the team's figures leave out those rows.")
    effect = "the team's figures leave out those rows" if any_complete else "methods are scored on different rows"
    for name in finished:
        if lacking := [member for member, methods in told.items() if methods and name not in methods]:
            warnings.append(f"{name} failed or was not trained at {listed(lacking)}, so {effect}.")
    return warnings


def describe_scores(
    metric: str,
    names: Sequence[str],
    sizes: np.ndarray,
    of_clients: dict[str, np.ndarray],
    of_all: dict[str, float | None],
    gains: tuple[Gains, Gains] | None,
) -> dict[str, Any]:
    """One method's test scores, by metric, and its `gains`: each client's, then that of all rows together."""
    metrics = {
        name: {"pooled": of_all[name], **over_clients(scores, METRICS[name].sign)}
        for name, scores in of_clients.items()
    }
    columns: dict[str, list[Any]] = {
        "test": nullable(of_clients[metric]),
        **dict(zip(SPLITS, sizes.tolist(), strict=True)),
    }
    gain = None
    if gains is None:
        columns.update({key: [None] * len(names) for key in ("gain", "interval", "verdict")})
    else:
        each, together = gains
        kinds = VERDICTS if np.all(each.reported) else (*VERDICTS, NOT_REPORTED)
        columns.update(
            gain=nullable(each.gain), interval=intervals(each.low, each.high), verdict=each.verdicts.tolist()
        )
        gain = {
            "pooled": nullable(together.gain)[0],
            "interval": intervals(together.low, together.high)[0],
            "verdict": str(together.verdicts[0]),
            "mean": over_clients(each.gain, 1)["mean"],
            "clients": {verdict: columns["verdict"].count(verdict) for verdict in kinds},
        }
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    clients = dict(zip(names, rows, strict=True))
    return {"test": dict(metrics[metric]), "metrics": metrics, "gain": gain, "clients": clients}
