"""Builds a team's `Results` from the total of its members' sums."""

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
from tailorfed.evaluate.results.assemble import assemble, describe_data
from tailorfed.evaluate.results.methods import MethodScores
from tailorfed.evaluate.results.model import Results, RunInfo
from tailorfed.evaluate.results.scorer import gain_over_alone, gain_over_naive, intervals, score_summary
from tailorfed.evaluate.results.scores import ClientScore, Scores
from tailorfed.evaluate.results.stored import as_plain_json
from tailorfed.evaluate.selection import ALONE, Validation
from tailorfed.evaluate.statistics.comparison import Comparison
from tailorfed.evaluate.statistics.gains import NOT_REPORTED, Gains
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
    about: Mapping[str, Any],
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
    split: SplitDescription | None = None,
    noisy_tallies: Mapping[str, np.ndarray] | None = None,
) -> Results:
    """Returns the team's results, in the same form as a simulation's.

    Args:
        total: The sum of the members' `score_sums` for the outcomes that have no error, or None without one.
        members: What each member told openly. It is None for one that keeps its scores or has not reported.
        sizes: The team's training, validation and test rows.
        outcomes: How each method's training went.
        schema: The agreed schema.
        metric: The name of the team's metric.
        about: The fields of `RunInfo`.
        notes: Notes from the founding and the training.
        warnings: Warnings from the same.
        split: How the members split their rows.
        noisy_tallies: Test tallies by method, which take the total's place under row-level privacy.
    """
    labels = [label for label, outcome in outcomes.items() if outcome.error is None]
    sums = ScoreSums.zeros(metric, schema, labels)
    if total is not None:
        sums = ScoreSums.from_vector(total, metric, schema, labels)
    counted_members, people = np.rint(sums.counts)
    if people < FEWEST_PEOPLE:
        sums = ScoreSums.zeros(metric, schema, labels)
    _drop_partial_naive_sums(sums, metric, schema)
    for label, noisy in (noisy_tallies or {}).items():
        if label in sums.methods:
            sums.methods[label].tallies[metric] = np.asarray(noisy)

    warnings = list(warnings)
    if total is not None and labels and counted_members < len(members):
        warnings.append(_absence_warning(len(members), int(counted_members)))
    scorer = _SumScorer(sums, members, metric, schema)
    run = RunInfo.model_validate(as_plain_json(about))
    results = assemble(
        outcomes,
        {label: _validation(outcomes[label]) for label in labels},
        {label: scorer.method_scores(label) for label in labels},
        schema.task,
        metric,
        seeds=[run.seed or 0],
        notes=[*notes, *_notes(members, schema, bool(noisy_tallies))],
        warnings=warnings,
        run=run,
        data=describe_data(schema, list(members), [int(size) for size in sizes], split or SplitDescription()),
        naive=scorer.scores(sums.naive, []),
    )
    sums.evidence.add_to(results, schema, people)
    return results


class _SumScorer:
    """Turns the team's sums, and the few figures that members told openly, into scores."""

    def __init__(self, sums: ScoreSums, members: Mapping[str, OpenScores | None], metric: str, schema: Schema) -> None:
        self._sums = sums
        self._members = members
        self._schema = schema
        self._metric = schema.task.metric(metric)
        self._unit = unit_of(self._metric, schema)

    def method_scores(self, label: str) -> MethodScores:
        ours = self._sums.methods[label]
        alone = None if label == ALONE else self._sums.methods.get(ALONE)
        clients = {name: self._client_score(scores, label, alone is not None) for name, scores in self._members.items()}
        gain = None
        if alone is not None:
            gain = gain_over_alone(self._gains(ours.against_alone, ours, alone), clients.values())
        return MethodScores(
            **self.scores(ours, [client.test for client in clients.values()]).given_fields(),
            gain=gain,
            clients=clients,
            against_naive=gain_over_naive(self._gains(ours.against_naive, ours, self._sums.naive), ours.evidence),
        )

    def scores(self, sums: MethodSums, of_members: Sequence[float | None]) -> Scores:
        metrics = {}
        for metric in self._schema.task.metrics:
            known = of_members if metric.name == self._metric.name else []
            metrics[metric.name] = score_summary(self._score(sums, metric.name), np.array(known, float), metric.sign)
        summary = metrics[self._metric.name]
        comparison = Comparison.from_vector(self._metric, sums.against_naive)
        low, high = comparison.score_intervals(self._unit)
        rows, contributed, _ = comparison.totals[0]
        if self._metric.counts_classes and rows > 0:  # as in `_gains`
            shift = (summary.pooled or 0) - contributed / rows
            low = (low + shift).clip(0, 1)
            high = (high + shift).clip(0, 1)
        return Scores(test=summary.model_copy(update={"interval": intervals(low, high)[0]}), metrics=metrics)

    def _client_score(self, scores: OpenScores | None, label: str, is_compared: bool) -> ClientScore:
        score = None if scores is None else scores.methods.get(label)
        if score is None or ((score.test or 0) < 0 and not self._metric.is_signed):
            score = OpenScore()
        if not is_compared:
            return ClientScore(test=score.test)
        return ClientScore(
            test=score.test,
            gain=score.gain,
            interval=score.interval,
            verdict=score.verdict or NOT_REPORTED,
            chance_of_gain=score.chance_of_gain,
        )

    def _score(self, sums: MethodSums, metric: str) -> float | None:
        if metric not in sums.tallies:
            return None
        return tally_scores(metric, sums.tallies[metric], self._schema)[0]

    def _gains(self, vector: np.ndarray, ours: MethodSums, theirs: MethodSums) -> Gains:
        gains = Comparison.from_vector(self._metric, vector).gains(self._unit)
        if not self._metric.counts_classes:
            return gains
        # The comparison is of the members' own scores, while the tallies give the pooled ones. It gives only the width.
        scores = np.array([[self._score(sums, self._metric.name)] for sums in (ours, theirs)], float)
        exact = self._metric.sign * (scores[0] - scores[1])
        return replace(gains, gain=exact, low=gains.low + exact - gains.gain, high=gains.high + exact - gains.gain)


def _drop_partial_naive_sums(sums: ScoreSums, metric: str, schema: Schema) -> None:
    """Scores that were stored in format 1 lack the naive answer's, so its total would be of other rows."""
    if all(method.tallies[metric][ROWS] == sums.naive.tallies[metric][ROWS] for method in sums.methods.values()):
        return
    sums.naive = MethodSums.zeros(metric, schema)
    for method in sums.methods.values():
        method.against_naive[:] = 0
        method.evidence[:] = 0


def _validation(outcome: Outcome) -> Validation:
    """Returns the team's validation scores in the round that was kept."""
    for point in reversed(outcome.curve):
        if point.round == outcome.selected_round:
            return Validation([point.val], [point.val_loss])
    return Validation([None], [None])


def _notes(members: Mapping[str, OpenScores | None], schema: Schema, is_noisy: bool) -> list[str]:
    notes = []
    averaged = [metric.label for metric in schema.task.metrics if isinstance(metric, SiteMetric)]
    if is_noisy:
        notes.append("The test scores carry the noise of row-level privacy, and each row's loss in them is capped.")
    elif len(averaged) == 1:
        notes.append(f"The team's {averaged[0]} is the mean of its members' own, weighted by their rows.")
    elif averaged:
        names = f"{', '.join(averaged[:-1])} and {averaged[-1]}"
        notes.append(f"The team's {names} are means of its members' own, weighted by their rows.")
    if silent := [name for name, scores in members.items() if scores is None]:
        listed = ", ".join(silent[:MOST_NAMED])
        if len(silent) > MOST_NAMED:
            listed += f" and {len(silent) - MOST_NAMED:,} more"
        notes.append(f"No scores of their own came from {listed}: they keep them, or have not reported.")
    return notes


def _absence_warning(members: int, counted: int) -> str:
    return (
        f"The team's scores leave out the rows of {members - counted:,} of its {members:,} members, which were away, "
        "lack a method, or tell no scores and could not be hidden."
    )
