"""The scores in results.json. They are in the user's units, and a gain is positive where the method is better."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import ConfigDict, with_config

from tailorfed.evaluate.results.stored import StoredModel

Interval = list[float]  # the low and the high end of a 95% interval


class ScoreSummary(StoredModel):
    """One metric: of all test rows together, as a mean over the clients, and as the mean of their worst tenth."""

    pooled: float | None
    mean: float | None
    worst_tenth: float | None
    interval: Interval | None = None  # of `pooled`, for the run's metric


@with_config(ConfigDict(extra="ignore"))
@dataclass(slots=True)  # a run may have a million of them
class ClientScore:
    """One client's test score, and its gain over training alone. What is unknown or withheld is None."""

    test: float | None = None
    test_interval: Interval | None = None
    n_train: int | None = None
    n_val: int | None = None
    n_test: int | None = None
    gain: float | None = None
    interval: Interval | None = None
    verdict: str | None = None
    chance_of_gain: float | None = None


class PooledGain(StoredModel):
    """A gain on all test rows together. The verdict is one of `VERDICTS`."""

    pooled: float | None
    interval: Interval | None
    verdict: str


class ChanceCounts(StoredModel):
    """How many clients are likely to gain, how many are likely to lose, and for how many it is open."""

    likely: int
    unlikely: int
    open: int

    @property
    def total(self) -> int:
        return self.likely + self.unlikely + self.open


class GainOverAlone(PooledGain):
    """The gain over training alone, with what it comes to for the clients."""

    mean: float | None
    clients: dict[str, int]  # how many have each verdict
    chances: ChanceCounts | None = None  # the first release had none


class GainOverNaive(PooledGain):
    """The gain over the naive answer."""

    chance: float | None  # that the clients gain on the whole, in the proper score


class Scores(StoredModel):
    """Test scores in the run's metric, and in each of the task's."""

    test: ScoreSummary
    metrics: dict[str, ScoreSummary]


class ComparedScores(Scores):
    """Test scores with each client's, compared with training alone if that was run."""

    gain: GainOverAlone | None
    clients: dict[str, ClientScore]


class ClientTestScore(StoredModel):
    test: float | None


class UncomparedScores(Scores):
    """Test scores with each client's, and no comparison."""

    clients: dict[str, ClientTestScore]

    @classmethod
    def of(cls, scores: ComparedScores) -> UncomparedScores:
        clients = {name: ClientTestScore(test=client.test) for name, client in scores.clients.items()}
        return cls(test=scores.test, metrics=scores.metrics, clients=clients)


class AttackedScores(UncomparedScores):
    """The scores when FGSM moves each input by `xi`."""

    xi: float


class NewClientScores(ComparedScores):
    """The scores of clients that were held out of training, after each got `shots` labelled rows."""

    shots: int
    n_test: int | None = None  # the first release had one count for all shots
    fgsm: list[AttackedScores] | None = None


class ValidationScore(StoredModel):
    """The run's metric and its loss on all validation rows, as means over the repeats."""

    pooled: float | None
    loss: float | None


class ScoreOverRepeats(StoredModel):
    values: list[float | None]
    mean: float | None
    std: float | None


class PairedTest(StoredModel):
    """One method against another over the repeats. `p_adjusted` allows for the number of methods."""

    gain: float
    interval: Interval | None
    p_value: float | None
    p_adjusted: float | None
    verdict: str | None


class Repeats(StoredModel):
    test: ScoreOverRepeats
    val: ScoreOverRepeats
    against_local: PairedTest | None
    against_best: PairedTest | None
    clients: list[dict[str, ClientScore]] | None = None  # for each repeat after the first; empty where it failed
