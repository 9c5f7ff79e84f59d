"""A method's test scores, gains and chances of gain, in the form that results.json has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailorfed.data.federation import Federation
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.metrics import by_group, pooled, unit_of
from tailorfed.evaluate.naive import naive_outputs
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.people import Sample, is_one_person
from tailorfed.evaluate.statistics import chance
from tailorfed.evaluate.statistics.comparison import Comparison, compare
from tailorfed.evaluate.statistics.gains import NOT_REPORTED, VERDICTS, Gains

SPLITS = ("n_train", "n_val", "n_test")
NO_SCORES = {"pooled": None, "mean": None, "worst_tenth": None}
NO_GAIN = {"gain": None, "interval": None, "verdict": None, "chance_of_gain": None}


def score_outcome(
    outcome: Outcome, baseline: Outcome | None, federation: Federation, metric: str, show_small: bool = False
) -> dict[str, Any]:
    """The keys `test`, `metrics`, `gain` and `clients` of a method's entry."""
    alone = None if baseline is None else outputs_on_test(baseline, federation)
    return Scorer(federation, metric, show_small).scores(outputs_on_test(outcome, federation), alone)


def outputs_on_test(outcome: Outcome, federation: Federation) -> np.ndarray:
    return np.zeros((0, federation.schema.outputs)) if outcome.test_outputs is None else outcome.test_outputs


def split_sizes(federation: Federation) -> np.ndarray:
    """[3, clients], in the order of `SPLITS`."""
    return np.array([federation.train.sizes, federation.val.sizes, federation.test.sizes])


class Scorer:
    """Scores outputs on a federation's test rows. Unless `show_small`, no figure describes only a few people."""

    def __init__(self, federation: Federation, metric: str, show_small: bool = False) -> None:
        self._federation = federation
        self._metric = metric
        self._schema = federation.schema
        self._unit = unit_of(federation.schema.task.metric(metric), federation.schema)
        self._each = Sample.of_test_rows(federation)
        people = self._each.people_by_group()
        self._shown = (people >= FEWEST_PEOPLE) | is_one_person(federation) | show_small
        # The scores of a few withheld people would follow from the pooled score and those of the other clients.
        self.pools_all = not 0 < people[~self._shown].sum() < FEWEST_PEOPLE
        self._pooled_rows = slice(None) if self.pools_all else self._shown[self._each.groups]
        self._all = self._each.together(self._pooled_rows)
        self._naive = naive_outputs(federation)
        self.withheld = int(((people > 0) & ~self._shown).sum())  # clients

    def scores(
        self,
        outputs: np.ndarray,
        alone: np.ndarray | None,
        team_sums: Sequence[float] | None = None,
        is_counted: bool = False,
    ) -> dict[str, Any]:
        """`team_sums` are a team's `gain_sums`, and `is_counted` says whether these clients' are among them."""
        metric = self._metric
        schema = self._schema
        sample = self._each
        of_clients = {
            name: self._if_shown(by_group(name, outputs, sample.y, schema, sample.groups, sample.count))
            for name in (each.name for each in schema.task.metrics)
        }
        metrics = {
            name: {"pooled": self.pooled(name, outputs), **over_clients(scores, schema.task.metric(name).sign)}
            for name, scores in of_clients.items()
        }
        baseline = outputs if alone is None else alone
        each = compare(schema.task.metric(metric), outputs, baseline, sample)
        together = self._compare_all(outputs, baseline)
        columns: dict[str, list[Any]] = {
            "test": nullable(of_clients[metric]),
            "test_interval": intervals(*each.score_intervals(self._unit)),
            **dict(zip(SPLITS, split_sizes(self._federation).tolist(), strict=True)),
            **{key: [None] * sample.count for key in NO_GAIN},
        }
        if alone is not None:
            gains = each.gains(self._unit)
            measured = chance.measured_gains(outputs, alone, sample, schema.task)
            sums = chance.gain_sums(measured)
            if team_sums is not None:
                sums = np.array(team_sums) + (0 if is_counted else sums)
            columns["gain"] = nullable(self._if_shown(gains.gain))
            columns["interval"] = intervals(gains.low, gains.high)
            columns["verdict"] = gains.verdicts.tolist()
            columns["chance_of_gain"] = nullable(chance.chances(measured, sums).round(4))
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return {
            "test": metrics[metric] | {"interval": intervals(*together.score_intervals(self._unit))[0]},
            "metrics": metrics,
            "gain": None if alone is None else overall_gain(together.gains(self._unit)) | gains_of_clients(rows),
            "clients": dict(zip(self._federation.clients, rows, strict=True)),
        }

    def naive_scores(self) -> dict[str, Any]:
        """Not by client, since that would count each client's rare outcomes."""
        scores = self.scores(self._naive, None)
        return {"test": scores["test"], "metrics": scores["metrics"]}

    def against_naive(self, outputs: np.ndarray) -> dict[str, Any]:
        gains = self._compare_all(outputs, self._naive).gains(self._unit)
        evidence = chance.evidence_sums(chance.measured_gains(outputs, self._naive, self._each, self._schema.task))
        return overall_gain(gains) | {"chance": chance.overall_chance(evidence)}

    def pooled(self, metric: str, outputs: np.ndarray) -> float | None:
        return pooled(metric, outputs[self._pooled_rows], self._all.y, self._schema)

    def _compare_all(self, outputs: np.ndarray, baseline: np.ndarray) -> Comparison:
        rows = self._pooled_rows
        return compare(self._schema.task.metric(self._metric), outputs[rows], baseline[rows], self._all)

    def _if_shown(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._shown, values, np.nan)


def overall_gain(gains: Gains) -> dict[str, Any]:
    """Of one group of rows."""
    interval = intervals(gains.low, gains.high)[0]
    return {"pooled": nullable(gains.gain)[0], "interval": interval, "verdict": str(gains.verdicts[0])}


def gains_of_clients(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """From the clients' entries: their mean gain, and how many have each verdict and each kind of chance."""
    verdicts = [entry["verdict"] for entry in entries]
    kinds = (*VERDICTS, NOT_REPORTED) if NOT_REPORTED in verdicts else VERDICTS
    answers = [chance.answer(entry["chance_of_gain"]) for entry in entries if entry["chance_of_gain"] is not None]
    return {
        "mean": over_clients(np.array([entry["gain"] for entry in entries], float), 1)["mean"],
        "clients": {verdict: verdicts.count(verdict) for verdict in kinds},
        "chances": {kind: answers.count(kind) for kind in ("likely", "unlikely", "open")},
    }


def over_clients(scores: np.ndarray, sign: int) -> dict[str, float | None]:
    worst_first = np.sort(scores[np.isfinite(scores)])[::sign]
    if len(worst_first) == 0:
        return {"mean": None, "worst_tenth": None}
    tenth = math.ceil(len(worst_first) / 10)
    return {"mean": float(worst_first.mean()), "worst_tenth": float(worst_first[:tenth].mean())}


def nullable(values: np.ndarray) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def intervals(lows: np.ndarray, highs: np.ndarray) -> list[list[float] | None]:
    bounds = zip(lows.tolist(), highs.tolist(), strict=True)
    return [[low, high] if math.isfinite(low + high) else None for low, high in bounds]
