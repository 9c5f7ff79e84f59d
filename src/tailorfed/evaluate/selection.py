"""Which method to recommend. Nothing here sees a test row."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tailorfed.evaluate.metrics import METRICS, RANKINGS, loss_metric, pooled
from tailorfed.evaluate.outcome import Repeat
from tailorfed.evaluate.repeats import summarize

ALONE = "local"
SHARED = "fedavg"


@dataclass(frozen=True)
class Validation:
    """A method's pooled validation scores, one per repeat; None where it failed or the score is undefined."""

    scores: list[float | None]
    losses: list[float | None]

    @property
    def score(self) -> float | None:
        return summarize(self.scores)["mean"]

    @property
    def loss(self) -> float | None:
        return summarize(self.losses)["mean"]


def merit(metric: str, score: float | None, loss: float | None) -> tuple[float, float]:
    """Orders a method's rounds: higher is better, and the loss breaks ties."""
    if metric in RANKINGS:
        # A barely trained model can order the rows well, with useless probabilities. So all tie at the best score.
        return 1.0, -(loss or 0.0)
    return METRICS[metric].sign * (score or 0.0), -(loss or 0.0)


def validate(name: str, repeats: list[Repeat], metric: str) -> Validation:
    def score(repeat: Repeat, by: str) -> float | None:
        outcome, federation = repeat.outcomes.get(name), repeat.federation
        if outcome is None or outcome.error is not None or outcome.val_outputs is None:
            return None
        return pooled(by, outcome.val_outputs, federation.val.y, federation.schema)

    loss = loss_metric(METRICS[metric].task)
    return Validation([score(repeat, metric) for repeat in repeats], [score(repeat, loss) for repeat in repeats])


def rank(validations: dict[str, Validation], metric: str) -> list[str]:
    """Best first. Without validation rows: run order, baselines last."""
    if all(validation.loss is None for validation in validations.values()):
        return sorted(validations, key=lambda name: (name == ALONE, name == SHARED))

    def badness(name: str) -> tuple[int, float, float]:
        validation = validations[name]
        score, loss = validation.score, validation.loss
        return (
            # A method that failed on some split is unreliable, and its mean is over other rows than the rest's.
            validation.losses.count(None),
            # Rounded, so that the order of a sum does not break a tie.
            math.inf if score is None else float(f"{-METRICS[metric].sign * score:.12g}"),
            math.inf if loss is None else loss,
        )

    return sorted(validations, key=badness)
