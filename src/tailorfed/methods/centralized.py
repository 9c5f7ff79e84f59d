import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from tailorfed.core.contract.context import ClientContext, Problem
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Mean, Uplink
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.keys import generator
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.models import classical

_MOST_ROWS = {"svm": 10_000, "knn": 20_000, "forest": 100_000}  # an SVM's time grows with more than their square
_MOST_VALUES = 250_000_000  # in a model, which is 1 GB


@dataclass(frozen=True)
class Centralized(Method):
    """A reference, not a federated method: one model for everyone, trained on all training rows in one place.

        network:  the run's model; a round is the run's epochs, or steps, on the pooled rows
        svm:      RBF kernel with scikit-learn's gamma="scale", on standardized inputs; one machine for each two classes
        knn:      the vote, or the mean, of the k nearest rows, on standardized inputs; rows that tie share a place
        forest:   scikit-learn's random forest, with trees of at most 32 levels and 4,096 leaves

    It is scored on each client's rows, and never chosen while a federated method has finished. The last three are
    fitted once, on at most `most_rows` random rows, and their probabilities are not calibrated. An svm or knn model
    holds training rows. They are exported only from a run with --min-cell 1.

    Args:
        learner: What is trained.
        c: The svm's cost of a mistake.
        k: The number of neighbours, for knn.
        trees: The number of trees, for forest.
        most_rows: The most rows to fit on; by default 10,000 for svm, 20,000 for knn, 100,000 for forest.
    """

    uplink: ClassVar[Uplink] = {"shared": Mean(weighted=False)}
    sends = "all of your training rows"
    sends_samples = True
    needs_pooled = True

    learner: Literal["network", "svm", "knn", "forest"] = setting("network", "what is trained")
    c: float = setting(1.0, "the svm's cost of a mistake", gt=0)
    k: int = setting(5, "the number of neighbours, for knn", ge=1)
    trees: int = setting(100, "the number of trees, for forest", ge=1, le=10**4)
    most_rows: int | None = setting(
        None, "the most rows to fit on; by default 10,000 for svm, 20,000 for knn, 100,000 for forest", ge=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learner != "network" and self.lr is not None:
            raise InputError(f"centralized.learner={self.learner} has no step size. Leave out centralized.lr.")

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if self.learner == "network":
            return model
        if not (problem.task.has_classes or problem.task.is_least_squares):
            raise InputError(f"centralized.learner={self.learner} cannot do {problem.task}. Use the network.")
        if model.takes_tokens:
            raise InputError(f"centralized.learner={self.learner} takes numbers, not tokens. Use the network.")
        return Architecture(self._empty(model, problem).to(model.example), [""], model.example)

    def notes(self, problem: Problem) -> Sequence[str]:
        notes = ["It needs all training rows in one place, so it is only a reference. Its traffic is those rows."]
        if self.learner != "network" and (rows := self._rows(problem)) < problem.rows:
            notes.append(
                f"To save time and memory it is fitted on {rows:,} of the {problem.rows:,} training rows, drawn at "
                "random. centralized.most_rows raises that."
            )
        if self.learner in ("svm", "knn"):
            notes.append("Its model holds training rows, so the run folder does too.")
        return notes

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.step)] if self.learner == "network" else []

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        if self.learner == "network":
            return super().finish(state, work, down, c)
        chosen = sorted(generator(c.training.seed, "fit").permutation(len(c.train.y))[: self._rows(c.problem)])
        x, y = (part[chosen].numpy(force=True) for part in c.train)
        fitted = self._empty(c.model, c.problem).to(c.model.example.dtype)
        fitted.fit(x.reshape(len(x), -1), y, c.training.seed)
        return state, Record(shared=Weights(fitted.to(c.model.example.device).state_dict()))

    def _rows(self, problem: Problem) -> int:
        return min(problem.rows, self.most_rows or _MOST_ROWS[self.learner])

    def _empty(self, model: Architecture, problem: Problem) -> classical.Classical:
        rows = self._rows(problem)
        features = math.prod(model.example.shape[1:])
        classes = problem.outputs if problem.task.has_classes else 0
        if self.learner == "forest":
            self._check_size(self.trees * classical.tree_nodes(rows) * (problem.outputs + 7), "trees")
            return classical.Forest(rows, classes, self.trees)
        if self.learner == "svm":
            self._check_size(rows * (features + classical.machine_count(classes)), "most_rows")
            return classical.SupportVectors(rows, features, classes, self.c)
        self._check_size(rows * (features + problem.outputs), "most_rows")
        return classical.Neighbours(rows, features, classes, self.k)

    def _check_size(self, values: int, mend: str) -> None:
        if values > _MOST_VALUES:
            raise InputError(
                f"centralized.learner={self.learner} would take about {values / 250e6:,.1f} GB for this data, and the "
                f"limit is 1. Lower centralized.{mend}, or use the network."
            )
