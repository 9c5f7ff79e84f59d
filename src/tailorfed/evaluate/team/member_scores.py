"""What a member of a team sends when training ends: sums that can be hidden, and a few rounded figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.evidence.of_team import EvidenceSums
from tailorfed.evaluate.naive import naive_outputs
from tailorfed.evaluate.outcome import Repeat, failure
from tailorfed.evaluate.people import PERIODS, Sample, is_one_person, people_in_groups
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scores import ClientScore
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics import chance, comparison
from tailorfed.evaluate.tallies import tally, tally_size

LARGEST = 1e20  # of an entry; only a diverged model comes near it

_STRICT = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)
_Figure = Annotated[float, Field(ge=-1e100, le=1e100)]


class OpenScore(BaseModel):
    """One method's rounded figures, which a member sends as they are. They come from the network, so are checked."""

    model_config = _STRICT

    test: _Figure | None = None
    gain: _Figure | None = None
    interval: Annotated[list[_Figure], Field(min_length=2, max_length=2)] | None = None
    verdict: Literal["better", "worse", "within_noise", "too_few_rows"] | None = None
    chance_of_gain: Annotated[float, Field(ge=0, le=1)] | None = None


class OpenScores(BaseModel):
    """A member's `OpenScore` by method. Methods that failed at the member are left out."""

    model_config = _STRICT

    methods: Annotated[dict[Annotated[str, Field(max_length=1000)], OpenScore], Field(max_length=1000)]
    chosen: str | None = None  # the method that did best on its validation rows


@dataclass
class MethodSums:
    """The sums of one method, or of the naive answer, on the test rows."""

    tallies: dict[str, np.ndarray]  # by metric
    against_alone: np.ndarray  # a `Comparison`; with itself, where there is nothing to compare it with
    against_naive: np.ndarray
    gains: np.ndarray  # `chance.gain_sums`, against training alone
    evidence: np.ndarray  # `chance.evidence_sums`, against the naive answer

    @classmethod
    def zeros(cls, metric: str, schema: Schema) -> MethodSums:
        tallies = {name: np.zeros(tally_size(name, schema)) for name in tallied_metrics(metric, schema)}
        return cls(tallies, *map(np.zeros, (comparison.SIZE, comparison.SIZE, chance.SUMS_SIZE, 2)))

    def parts(self) -> list[np.ndarray]:
        return [*self.tallies.values(), self.against_alone, self.against_naive, self.gains, self.evidence]


@dataclass
class ScoreSums:
    """All that a member adds to the team's total. It travels as one vector."""

    counts: np.ndarray  # members, and the people behind their test rows
    naive: MethodSums
    methods: dict[str, MethodSums]
    evidence: EvidenceSums

    @classmethod
    def zeros(cls, metric: str, schema: Schema, labels: Sequence[str]) -> ScoreSums:
        methods = {label: MethodSums.zeros(metric, schema) for label in labels}
        return cls(np.zeros(2), MethodSums.zeros(metric, schema), methods, EvidenceSums.zeros(schema, labels))

    @classmethod
    def from_vector(cls, total: np.ndarray, metric: str, schema: Schema, labels: Sequence[str]) -> ScoreSums:
        sums = cls.zeros(metric, schema, labels)
        ends = np.cumsum([part.size for part in sums._parts()])
        for part, values in zip(sums._parts(), np.split(np.asarray(total), ends[:-1]), strict=True):
            part[:] = values.reshape(part.shape)
        return sums

    def vector(self) -> np.ndarray:
        return np.nan_to_num(np.concatenate(self._parts(), axis=None)).clip(-LARGEST, LARGEST)

    def _parts(self) -> list[np.ndarray]:
        scores = [part for sums in (self.naive, *self.methods.values()) for part in sums.parts()]
        return [self.counts, *scores, *self.evidence.parts()]


def tallied_metrics(metric: str, schema: Schema) -> list[str]:
    """Returns the metrics that members tally. One that counts each class, however rare, is there only if chosen."""
    return [each.name for each in schema.task.metrics if not each.counts_classes or each.name == metric]


def score_sums_size(metric: str, schema: Schema, labels: Sequence[str]) -> int:
    """Returns the length of `score_sums`."""
    return len(ScoreSums.zeros(metric, schema, labels).vector())


def score_sums(
    repeat: Repeat,
    metric: str,
    labels: Sequence[str],
    hidden: bool = True,
    tells: bool = True,
    min_people: int = FEWEST_PEOPLE,
    evidence_people: int | None = None,
) -> np.ndarray:
    """Returns a vector for the team to add up. `repeat` has one client, the member.

    It is all zeros if the member lacks one of the `labels`, so that methods are compared on the same rows, or if the
    sum is not `hidden` and it has too few people. Its own gains count towards the others' chances only if it `tells`.
    It adds to the evidence for a paper only if `evidence_people` says how few people a part of that may describe.
    """
    federation = repeat.federation
    schema = repeat.federation.schema
    sums = ScoreSums.zeros(metric, schema, labels)
    sample = Sample.of_test_rows(federation)
    finished = [label for label in labels if failure(repeat.outcomes.get(label)) is None]
    outputs = {label: repeat.outcomes[label].outputs_on_test(federation) for label in finished}
    is_whole = all(label in outputs and len(outputs[label]) == len(sample.y) for label in labels)
    may_tell = has_enough_people(repeat, min_people)
    if not is_whole or not (hidden or may_tell):
        return sums.vector()
    naive = naive_outputs(federation)
    summed = _without_small_periods(sample, min_people)

    chosen = schema.task.metric(metric)

    def sums_of(ours: np.ndarray, alone: np.ndarray) -> MethodSums:
        found = MethodSums.zeros(metric, schema)
        found.tallies = {name: tally(name, ours, sample.y, schema) for name in found.tallies}
        found.against_alone = comparison.compare(chosen, ours, alone, summed).vector()
        found.against_naive = comparison.compare(chosen, ours, naive, summed).vector()
        if tells and may_tell:
            measured = chance.measured_gains(ours, alone, sample, schema.task)
            if summed.periods is None and not hidden:
                measured.by_period[:] = 0
            found.gains = chance.gain_sums(measured)
            found.evidence = chance.evidence_sums(chance.measured_gains(ours, naive, sample, schema.task))
        return found

    people = 1 if is_one_person(federation)[0] else sample.people_by_group()[0]
    sums.counts[:] = 1, people
    sums.naive = sums_of(naive, naive)
    sums.methods = {label: sums_of(ours, outputs.get(ALONE, ours)) for label, ours in outputs.items()}
    if evidence_people and tells and may_tell:  # so that the total less the evidence is that of all who keep theirs
        sums.evidence = EvidenceSums.of_member(repeat, outputs, metric, evidence_people)
    return sums.vector()


def team_gains(total: np.ndarray | None, metric: str, schema: Schema, labels: Sequence[str]) -> dict[str, list[float]]:
    """Returns the part of the total that goes back to the members, for their chances of gain."""
    if total is None:
        return {}
    methods = ScoreSums.from_vector(total, metric, schema, labels).methods
    return {label: sums.gains.tolist() for label, sums in methods.items() if sums.gains.any()}


def open_scores(results: Results, repeat: Repeat, min_people: int = FEWEST_PEOPLE) -> OpenScores | None:
    """Returns rounded figures from the member's own results, or None where they would describe too few people."""
    if not has_enough_people(repeat, min_people):
        return None
    (member,) = results.data.clients
    scores = {label: method.clients[member] for label, method in results.finished.items()}
    return OpenScores(methods={label: rounded_score(score) for label, score in scores.items()})


def rounded_score(score: ClientScore) -> OpenScore:
    """Rounds a client's figures to three digits of its score, and as many decimals of its gain."""
    size = max(abs(score.test or 0), abs(score.gain or 0)) or 0.5
    decimals = 2 - math.floor(math.log10(size))

    def rounded(value: float | None) -> float | None:
        return None if value is None else round(float(value), decimals)

    return OpenScore.model_validate(
        {
            "test": rounded(score.test),
            "gain": rounded(score.gain),
            "interval": None if score.interval is None else [rounded(end) for end in score.interval],
            "verdict": score.verdict,
            "chance_of_gain": None if score.chance_of_gain is None else _coarse(score.chance_of_gain),
        }
    )


def _coarse(value: float) -> float:
    """Rounds a chance so that the team's report writes it just as the member's own does."""
    return chance.in_percent(value) / 100 if 0.01 <= value <= 0.99 else float(round(value))


def has_enough_people(repeat: Repeat, min_people: int) -> bool:
    """Returns whether the test rows hold so many people. Where the member is one person, its rows count instead."""
    return bool(Sample.of_test_rows(repeat.federation).people_by_group()[0] >= min_people)


def _without_small_periods(sample: Sample, min_people: int) -> Sample:
    if sample.periods is not None and people_in_groups(sample.people, sample.periods, PERIODS).min() < min_people:
        return replace(sample, periods=None)
    return sample
