"""What is tried. Run folders depend on these lists: to change one, add an edition."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.core.architecture import Architecture
from tailorfed.core.context import Problem
from tailorfed.core.method import Method
from tailorfed.core.training import Training
from tailorfed.methods.auto.offsets import Offsets
from tailorfed.methods.auto.solved import Solved
from tailorfed.methods.ditto import Ditto
from tailorfed.methods.fedavg_ft import FedAvgFT
from tailorfed.methods.fedper import FedPer
from tailorfed.methods.local import Local
from tailorfed.models.table_net import table_net

_MOST_RAMPED = 1200  # inputs of a network, ramps included
_MOST_SOLVED = 128  # inputs
_BATCH, _CLIP = 32, 3.0
_FEWEST_STEPS, _MOST_STEPS = 4, 300
_HALF_STEP_ROUND = 30


@dataclass(frozen=True, eq=False)
class Family:
    """Candidates that train side by side: one model and one method, whose numbers may differ."""

    model: Architecture
    method: Method
    is_own: bool = False  # whether the model is auto's, and not the user's

    def training(self, run: Training, problem: Problem) -> Training:
        """All clients take the same number of steps, or the mean by rows would count large ones twice."""
        if self.is_own:
            run = replace(run, batch_size=_BATCH, clip=run.clip or _CLIP)
        steps = math.ceil(run.epochs * problem.rows / problem.clients / run.batch_size)
        return replace(run, steps=run.steps or min(max(steps, _FEWEST_STEPS), _MOST_STEPS))


@dataclass(frozen=True, eq=False)
class Candidate:
    words: str
    family: Family
    lam: float | None = None  # in place of the method's
    pace: float = 1.0  # times the family's step size
    momentum: float = 0.8  # the server's
    adam_lr: float | None = None  # the server's, if it takes Adam's steps

    @property
    def is_alone(self) -> bool:
        return not self.family.method.uplink


def slowing(round: np.ndarray) -> np.ndarray:
    """Of the clients' step size."""
    return 1 / (1 + round / _HALF_STEP_ROUND)


def candidates(model: Architecture, problem: Problem) -> list[Candidate]:
    """The most needed first, since a small budget leaves out the last."""
    if model.name == "mlp" and model.example.dim() == 2:
        return _for_tables(model, problem)
    return _for_any_model(model)


def _for_any_model(model: Architecture) -> list[Candidate]:
    alone, offsets = Family(model, Local()), Family(model, Offsets())
    found = [
        Candidate("your model, alone", alone),
        Candidate("your model, partly pooled (lam 10)", offsets, 10),
        Candidate("your model, fedavg-ft", Family(model, FedAvgFT())),
        Candidate("your model, fedper", Family(model, FedPer())),
        Candidate("your model, partly pooled (lam 300)", offsets, 300),
        Candidate("your model, ditto", Family(model, Ditto()), momentum=0.5),
        Candidate("your model, partly pooled (lam 10), faster", offsets, 10, pace=3),
    ]
    return [own for own in found if model.body or not isinstance(own.family.method, FedPer)]


def _for_tables(model: Architecture, problem: Problem) -> list[Candidate]:
    inputs = model.example.shape[1]
    ramps = max(min(_MOST_RAMPED // inputs - 1, 8), 0)

    def net(*widths: int, ramps: int = 0, dropout: float = 0) -> Architecture:
        module = table_net(inputs, problem.outputs, widths, ramps, dropout)
        return Architecture(module.to(model.example), ["head"], model.example)

    linear = Family(net(), Offsets(), is_own=True)
    large = Family(net(128, 64, ramps=ramps, dropout=0.15), Offsets(boost=9), is_own=True)
    small = Family(net(64, 64), Offsets(boost=9), is_own=True)
    solved = Family(linear.model, Solved(), is_own=True) if inputs <= _MOST_SOLVED else linear
    return [
        Candidate("mlp, alone", Family(model, Local())),
        Candidate("linear, partly pooled (lam 20)", solved, 20, momentum=0.6),
        Candidate("large network, partly pooled (lam 10)", large, 10, adam_lr=0.01),
        Candidate("linear, partly pooled (lam 1000)", linear, 1000, momentum=0.5),
        Candidate("linear, partly pooled (lam 2)", solved, 2, momentum=0.6),
        Candidate("linear, partly pooled (lam 200)", solved, 200),
        Candidate("small network, partly pooled (lam 300)", small, 300),
        Candidate("small network, partly pooled (lam 3)", small, 3, adam_lr=0.01),
        Candidate("large network, partly pooled (lam 100)", large, 100),
        Candidate("mlp, fedavg-ft", Family(model, FedAvgFT())),
    ]
