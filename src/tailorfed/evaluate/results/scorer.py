"""Turns a method's outputs on the test rows into its scores, gains and chances of gain."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tailorfed.data.federation import Federation
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.metrics import by_group, pooled, unit_of
from tailorfed.evaluate.naive import naive_outputs
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.people import Sample, is_one_person
from tailorfed.evaluate.results.scores import (
    ChanceCounts,
    ClientScore,
    ComparedScores,
    GainOverAlone,
    GainOverNaive,
    Interval,
    PooledGain,
    Scores,
    ScoreSummary,
)
from tailorfed.evaluate.statistics import chance
from tailorfed.evaluate.statistics.comparison import Comparison, compare
from tailorfed.evaluate.statistics.gains import NOT_REPORTED, VERDICTS, Gains


def score_outcome(
    outcome: Outcome, baseline: Outcome | None, federation: Federation, metric: str, show_small: bool = False
) -> ComparedScores:
    """Returns the test scores of one outcome.

    Args:
        outcome: What training left behind.
        baseline: The outcome of training alone, to compare it with.
        federation: The rows.
        metric: The name of the run's metric.
        show_small: Whether clients with few people get figures too.
    """
    alone = None if baseline is None else baseline.outputs_on_test(federation)
    return Scorer(federation, metric, show_small).scores(outcome.outputs_on_test(federation), alone)


class Scorer:
    """Scores outputs on a federation's test rows. Unless `show_small`, no figure describes only a few people.

    Attributes:
        withheld: The number of clients whose scores are left out.
        pools_all: Whether their rows still count in the pooled scores.
    """

    def __init__(self, federation: Federation, metric: str, show_small: bool = False) -> None:
        self._federation = federation
        self._schema = federation.schema
        self._task = federation.schema.task
        self._metric = self._task.metric(metric)
        self._unit = unit_of(self._metric, federation.schema)
        self._by_client = Sample.of_test_rows(federation)
        people = self._by_client.people_by_group()
        self._is_shown = (people >= FEWEST_PEOPLE) | is_one_person(federation) | show_small
        self.withheld = int(((people > 0) & ~self._is_shown).sum())
        # The scores of a few withheld people would follow from the pooled score and those of the other clients.
        self.pools_all = not 0 < people[~self._is_shown].sum() < FEWEST_PEOPLE
        self._pooled_rows = slice(None) if self.pools_all else self._is_shown[self._by_client.groups]
        self._together = self._by_client.together(self._pooled_rows)
        self._naive = naive_outputs(federation)

    def scores(
        self,
        outputs: np.ndarray,
        alone: np.ndarray | None,
        team_sums: Sequence[float] | None = None,
        is_counted: bool = False,
    ) -> ComparedScores:
        """Returns the scores of the outputs, with their gains over those of training `alone`.

        `team_sums` are a team's `gain_sums`, and `is_counted` says whether these clients' are among them.
        """
        baseline = outputs if alone is None else alone
        by_client = compare(self._metric, outputs, baseline, self._by_client)
        together = self._compare_pooled(outputs, baseline)
        scores, client_scores = self._summaries(outputs, together)
        federation = self._federation
        sizes = [rows.sizes.tolist() for rows in (federation.train, federation.val, federation.test)]
        columns: list[list] = [nullable(client_scores), intervals(*by_client.score_intervals(self._unit)), *sizes]
        if alone is not None:
            gains = by_client.gains(self._unit)
            columns.append(nullable(self._if_shown(gains.gain)))
            columns.append(intervals(gains.low, gains.high))
            columns.append(gains.verdicts.tolist())
            columns.append(nullable(self._chances(outputs, alone, team_sums, is_counted).round(4)))
        clients = [ClientScore(*row) for row in zip(*columns, strict=True)]
        return ComparedScores(
            test=scores.test,
            metrics=scores.metrics,
            gain=None if alone is None else gain_over_alone(together.gains(self._unit), clients),
            clients=dict(zip(federation.clients, clients, strict=True)),
        )

    @property
    def pooled_rows(self) -> np.ndarray:
        """The numbers of the test rows that count in the pooled scores."""
        return np.arange(len(self._federation.test))[self._pooled_rows]

    def naive_scores(self) -> Scores:
        """Returns the naive answer's scores. They are not by client, which would count each one's rare outcomes."""
        return self._summaries(self._naive, self._compare_pooled(self._naive, self._naive))[0]

    def against_naive(self, outputs: np.ndarray) -> GainOverNaive:
        """Returns the gain of the outputs over the naive answer."""
        gains = self._compare_pooled(outputs, self._naive).gains(self._unit)
        evidence = chance.evidence_sums(chance.measured_gains(outputs, self._naive, self._by_client, self._task))
        return gain_over_naive(gains, evidence)

    def pooled(self, metric: str, outputs: np.ndarray) -> float | None:
        """Returns the score of all test rows that may be pooled."""
        return pooled(metric, outputs[self._pooled_rows], self._together.y, self._schema)

    def _summaries(self, outputs: np.ndarray, together: Comparison) -> tuple[Scores, np.ndarray]:
        """Returns the scores in every metric, and each client's in the run's."""
        sample = self._by_client
        by_client = {}
        metrics = {}
        for metric in self._task.metrics:
            scores = self._if_shown(by_group(metric.name, outputs, sample.y, self._schema, sample.groups, sample.count))
            by_client[metric.name] = scores
            metrics[metric.name] = score_summary(self.pooled(metric.name, outputs), scores, metric.sign)
        (interval,) = intervals(*together.score_intervals(self._unit))
        test = metrics[self._metric.name].model_copy(update={"interval": interval})
        return Scores(test=test, metrics=metrics), by_client[self._metric.name]

    def _chances(
        self, outputs: np.ndarray, alone: np.ndarray, team_sums: Sequence[float] | None, is_counted: bool
    ) -> np.ndarray:
        measured = chance.measured_gains(outputs, alone, self._by_client, self._task)
        sums = np.zeros(chance.SUMS_SIZE) if team_sums is None else np.array(team_sums)
        if team_sums is None or not is_counted:
            sums = sums + chance.gain_sums(measured)
        return chance.chances(measured, sums)

    def _compare_pooled(self, outputs: np.ndarray, baseline: np.ndarray) -> Comparison:
        rows = self._pooled_rows
        return compare(self._metric, outputs[rows], baseline[rows], self._together)

    def _if_shown(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._is_shown, values, np.nan)


def pooled_gain(gains: Gains) -> PooledGain:
    """Returns the gain of one group of rows."""
    (interval,) = intervals(gains.low, gains.high)
    return PooledGain(pooled=nullable(gains.gain)[0], interval=interval, verdict=str(gains.verdicts[0]))


def gain_over_alone(gains: Gains, clients: Collection[ClientScore]) -> GainOverAlone:
    """Returns the gain of all rows together, with the clients' mean gain and counts of their verdicts and chances."""
    verdicts = Counter(client.verdict for client in clients)
    kinds = (*VERDICTS, NOT_REPORTED) if NOT_REPORTED in verdicts else VERDICTS
    chances = [client.chance_of_gain for client in clients if client.chance_of_gain is not None]
    answers = Counter(map(chance.answer, chances))
    return GainOverAlone(
        **pooled_gain(gains).given_fields(),
        mean=score_summary(None, np.array([client.gain for client in clients], float), 1).mean,
        clients={verdict: verdicts[verdict] for verdict in kinds},
        chances=ChanceCounts(likely=answers["likely"], unlikely=answers["unlikely"], open=answers["open"]),
    )


def gain_over_naive(gains: Gains, evidence: np.ndarray) -> GainOverNaive:
    """Returns the gain of all rows together, with the chance that follows from `chance.evidence_sums`."""
    return GainOverNaive(**pooled_gain(gains).given_fields(), chance=chance.overall_chance(evidence))


def score_summary(pooled: float | None, of_clients: np.ndarray, sign: int) -> ScoreSummary:
    """Returns a pooled score with the mean and the worst tenth of those clients' scores that are known."""
    worst_first = np.sort(of_clients[np.isfinite(of_clients)])[::sign]
    if len(worst_first) == 0:
        return ScoreSummary(pooled=pooled, mean=None, worst_tenth=None)
    tenth = math.ceil(len(worst_first) / 10)
    return ScoreSummary(pooled=pooled, mean=float(worst_first.mean()), worst_tenth=float(worst_first[:tenth].mean()))


def nullable(values: np.ndarray) -> list[float | None]:
    """Returns the values with None for those that are not finite."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def intervals(lows: np.ndarray, highs: np.ndarray) -> list[Interval | None]:
    """Pairs the ends of intervals, with None where one is not finite."""
    bounds = zip(lows.tolist(), highs.tolist(), strict=True)
    return [[low, high] if math.isfinite(low + high) else None for low, high in bounds]
