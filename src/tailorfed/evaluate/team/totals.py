"""A team's results.json, from the total of its members' sums. It has the form that `results` gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.data.federation import SplitDescription
from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.metrics import unit_of
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.results import build as results
from tailorfed.evaluate.results.scorer import (
    NO_GAIN,
    NO_SCORES,
    SPLITS,
    gains_of_clients,
    intervals,
    over_clients,
    overall_gain,
)
from tailorfed.evaluate.selection import ALONE, Validation
from tailorfed.evaluate.statistics import chance
from tailorfed.evaluate.statistics.comparison import Comparison
from tailorfed.evaluate.statistics.gains import NOT_REPORTED
from tailorfed.evaluate.tallies import ROWS, tally_scores
from tailorfed.evaluate.team.member_scores import MethodSums, OpenScore, OpenScores, ScoreSums
from tailorfed.tasks import SiteMetric

MOST_NAMED = 5


def build_team_results(
    total: np.ndarray | None,
    members: Mapping[str, OpenScores | None],
    sizes: Sequence[int],
    outcomes: Mapping[str, Outcome],
    schema: Schema,
    metric: str,
    about: dict[str, Any],
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
    split: SplitDescription | None = None,
    noisy_tallies: Mapping[str, np.ndarray] | None = None,
) -> dict[str, Any]:
    """`total` is the sum of the members' `score_sums` for the `outcomes` that have no error, or None without one.

    `members` has None for one that keeps its scores or has not reported. `sizes` are the team's training, validation
    and test rows. `noisy_tallies` are test tallies by method, which take the total's place under row-level privacy.
    """
    labels = [label for label, outcome in outcomes.items() if outcome.error is None]
    sums = ScoreSums.zeros(metric, schema, labels)
    if total is not None:
        sums = ScoreSums.from_vector(total, metric, schema, labels)
    counted, people = np.rint(sums.counts)
    if people < FEWEST_PEOPLE:
        sums = ScoreSums.zeros(metric, schema, labels)
    if any(own.tallies[metric][ROWS] != sums.naive.tallies[metric][ROWS] for own in sums.methods.values()):
        sums.naive = MethodSums.zeros(metric, schema)  # some scores were stored in format 1, which lacks these
        for own in sums.methods.values():
            own.against_naive[:] = own.evidence[:] = 0
    for label, noisy in (noisy_tallies or {}).items():
        if label in sums.methods:
            sums.methods[label].tallies[metric] = np.asarray(noisy)

    scores = {}
    for label, own in sums.methods.items():
        alone = sums.methods.get(ALONE) if label != ALONE else None
        clients = {name: _client_entry(told, label, alone is not None) for name, told in members.items()}
        scores[label] = _scores(own, clients, metric, schema) | {"gain": None, "clients": clients}
        if alone is not None:
            gain = _gain(own.against_alone, own, alone, metric, schema)
            scores[label]["gain"] = gain | gains_of_clients(list(clients.values()))
        against_naive = _gain(own.against_naive, own, sums.naive, metric, schema)
        scores[label]["against_naive"] = against_naive | {"chance": chance.overall_chance(own.evidence)}

    seed = about.get("seed")
    return results.assemble(
        outcomes,
        {label: _validation(outcomes[label]) for label in labels},
        scores,
        schema.task.metric(metric),
        seeds=[seed if isinstance(seed, int) else 0],
        notes=[*notes, *_notes(members, metric, schema, bool(noisy_tallies))],
        warnings=[*warnings, *_absences(len(members), int(counted) if total is not None and labels else None)],
        about=about,
        data=results.describe_data(schema, list(members), np.array(sizes)[:, None], split or SplitDescription()),
        differences=None,
        naive=_scores(sums.naive, {}, metric, schema),
    )


def _validation(outcome: Outcome) -> Validation:
    """The team's, in the round that was kept."""
    kept = [point for point in outcome.curve if point.round == outcome.selected_round][-1:]
    return Validation([point.val for point in kept] or [None], [point.val_loss for point in kept] or [None])


def _client_entry(told: OpenScores | None, label: str, is_compared: bool) -> dict[str, Any]:
    own = (told.methods.get(label) if told else None) or OpenScore()
    entry = {"test": own.test, "test_interval": None, **dict.fromkeys(SPLITS), **NO_GAIN}
    if is_compared:
        entry |= own.model_dump() | {"verdict": own.verdict or NOT_REPORTED}
    return entry


def _score(sums: MethodSums, metric: str, schema: Schema) -> float | None:
    return tally_scores(metric, sums.tallies[metric], schema)[0] if metric in sums.tallies else None


def _scores(sums: MethodSums, clients: dict[str, dict[str, Any]], metric: str, schema: Schema) -> dict[str, Any]:
    metrics: dict[str, dict[str, Any]] = {
        name: {**NO_SCORES, "pooled": _score(sums, name, schema)}
        for name in (each.name for each in schema.task.metrics)
    }
    told = np.array([entry["test"] for entry in clients.values()], float)
    metrics[metric] |= over_clients(told, schema.task.metric(metric).sign)
    comparison = Comparison.from_vector(schema.task.metric(metric), sums.against_naive)
    low, high = comparison.score_intervals(unit_of(schema.task.metric(metric), schema))
    if schema.task.metric(metric).counts_classes and comparison.totals[0, 0] > 0:  # as in `_gain`
        shift = (metrics[metric]["pooled"] or 0) - comparison.totals[0, 1] / comparison.totals[0, 0]
        low = (low + shift).clip(0, 1)
        high = (high + shift).clip(0, 1)
    return {"test": metrics[metric] | {"interval": intervals(low, high)[0]}, "metrics": metrics}


def _gain(vector: np.ndarray, ours: MethodSums, theirs: MethodSums, metric: str, schema: Schema) -> dict[str, Any]:
    gains = Comparison.from_vector(schema.task.metric(metric), vector).gains(
        unit_of(schema.task.metric(metric), schema)
    )
    if schema.task.metric(
        metric
    ).counts_classes:  # the comparison is of the members' own scores, so it gives only the width
        exact = np.array([_score(ours, metric, schema)], float) - np.array([_score(theirs, metric, schema)], float)
        gains = replace(gains, gain=exact, low=gains.low + exact - gains.gain, high=gains.high + exact - gains.gain)
    return overall_gain(gains)


def _notes(members: Mapping[str, OpenScores | None], metric: str, schema: Schema, is_noisy: bool) -> list[str]:
    notes = []
    if is_noisy:
        notes.append("The test scores carry the noise of row-level privacy, and each row's loss in them is capped.")
    elif len(labels := [each.label for each in schema.task.metrics if isinstance(each, SiteMetric)]) > 1:
        notes.append(
            f"The team's {', '.join(labels[:-1])} and {labels[-1]} are means of its members' own, "
            "weighted by their rows."
        )
    if silent := [name for name, told in members.items() if told is None]:
        more = len(silent) - MOST_NAMED
        listed = ", ".join(silent[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
        notes.append(f"No scores of their own came from {listed}: they keep them, or have not reported.")
    return notes


def _absences(members: int, counted: int | None) -> list[str]:
    if counted is None or counted >= members:
        return []
    return [
        f"The team's scores leave out the rows of {members - counted:,} of its {members:,} members, which were away, "
        "lack a method, or tell no scores and could not be hidden."
    ]
