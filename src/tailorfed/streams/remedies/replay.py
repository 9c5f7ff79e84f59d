"""Replaying rows that a client keeps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.architecture import Pass
from tailorfed.core.batch import Batch, Examples
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.record import Net, Record
from tailorfed.core.settings import setting
from tailorfed.core.weights import Weights
from tailorfed.streams.concepts import Change
from tailorfed.streams.remedies.remedy import Remedy, into_reservoir, joined, picked


@dataclass(frozen=True)
class Replay(Remedy):
    """Experience replay: a reservoir of the stream's rows, of which a round trains on as many as it has new ones.

    After real drift the earlier rows go, as their labels are outdated. Chaudhry et al., arXiv:1902.10486.
    """

    name = "replay"

    memory: int = setting(1000, "rows that a client keeps; 0 is no remedy", ge=0, le=10**7)

    def start(self, c: ClientContext) -> Record:
        x, y = (values[:0] for values in c.train)
        held = Record(x=x, y=y, positions=torch.zeros(0, dtype=torch.int64), outputs=torch.zeros(0, c.problem.outputs))
        return Record(held=held, seen=torch.tensor(0))

    def after(self, state: Record, change: Change, weights: Weights, c: ClientContext) -> Record:
        if not change.is_real:
            return state
        held = picked(state.held, state.held.positions >= change.onset)
        return Record(held=held, seen=torch.tensor(len(held.y)))

    def rows(self, state: Record, rows: Examples, c: ClientContext) -> Examples:
        replayed = picked(state.held, c.random("replay").permutation(len(state.held.y))[: len(c.train.y)])
        return joined(rows, Examples(replayed.x, replayed.y))

    def learn(self, state: Record, positions: Tensor, outputs: Tensor, c: ClientContext) -> Record:
        new = Record(x=c.train.x, y=c.train.y, positions=positions, outputs=outputs)
        held = into_reservoir(state.held, new, int(state.seen), self.memory, c.random("reservoir"))
        return Record(held=held, seen=state.seen + len(positions))


@dataclass(frozen=True)
class Clear(Replay):
    """CLEAR for supervised learning: replay, and on a batch of the replayed rows

        cloning * KL(stored output || current output),   or the squared difference of two numbers

    Rolnick et al., arXiv:1811.11682.
    """

    name = "clear"
    in_steps = True

    cloning: float = setting(0.01, "the weight of the stored outputs; 0 is replay", ge=0)

    def given(self, state: Record, c: ClientContext) -> Record:
        size = c.training.batch_size
        held = state.held
        if not len(held.y):
            x = c.train.x.new_zeros(size, *c.train.x.shape[1:])
            return Record(x=x, outputs=torch.zeros(size, c.problem.outputs), weight=torch.tensor(0.0))
        cloned = picked(held, np.resize(c.random("replay").permutation(len(held.y)), size))
        return Record(x=cloned.x, outputs=cloned.outputs, weight=torch.tensor(self.cloning))

    def penalty(self, given: Record, run: Pass, net: Net, batch: Batch, c: StepContext) -> Tensor:
        now = c.model.run(run.params, net.buffers, given.x, train=False).outputs
        if c.problem.task == "regression":
            return given.weight * (now - given.outputs).square().mean()
        stored = given.outputs.log_softmax(dim=1)
        return given.weight * (stored.exp() * (stored - now.log_softmax(dim=1))).sum(dim=1).mean()
