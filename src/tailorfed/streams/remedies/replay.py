"""Remedies that replay rows which a client has kept."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Pass
from tailorfed.core.steps.batch import Batch, Examples
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.streams.concepts import Change
from tailorfed.streams.remedies.remedy import Remedy, concatenate, into_reservoir, select_rows


@dataclass(frozen=True)
class Replay(Remedy):
    """Experience replay: a client keeps a reservoir of rows, and trains on as many of them as it has new ones.

    Real drift clears the earlier rows, whose labels are outdated. Chaudhry et al., arXiv:1902.10486.
    """

    name = "replay"

    memory: int = setting(1000, "rows that a client keeps; 0 is no remedy", ge=0, le=10**7)

    def start(self, c: ClientContext) -> Record:
        positions = torch.zeros(0, dtype=torch.int64)
        held = Record(x=c.train.x[:0], y=c.train.y[:0], positions=positions, outputs=torch.zeros(0, c.problem.outputs))
        return Record(held=held, seen=torch.tensor(0))

    def on_change(self, state: Record, change: Change, weights: Weights, c: ClientContext) -> Record:
        if not change.is_real:
            return state
        held = select_rows(state.held, state.held.positions >= change.onset)
        return Record(held=held, seen=torch.tensor(len(held.y)))

    def training_rows(self, state: Record, rows: Examples, c: ClientContext) -> Examples:
        replayed = select_rows(state.held, c.random("replay").permutation(len(state.held.y))[: len(c.train.y)])
        return concatenate(rows, Examples(replayed.x, replayed.y))

    def remember(self, state: Record, positions: Tensor, outputs: Tensor, c: ClientContext) -> Record:
        new = Record(x=c.train.x, y=c.train.y, positions=positions, outputs=outputs)
        held = into_reservoir(state.held, new, int(state.seen), self.memory, c.random("reservoir"))
        return Record(held=held, seen=state.seen + len(positions))


@dataclass(frozen=True)
class Clear(Replay):
    """CLEAR for supervised learning: replay, with this term in the loss for a batch of the replayed rows:

        cloning * KL(stored output || current output),   or the squared difference of two numbers

    Rolnick et al., arXiv:1811.11682.
    """

    name = "clear"
    acts_in_steps = True
    draws_step_inputs = True

    cloning: float = setting(0.01, "the weight of the stored outputs; 0 is replay", ge=0)

    def step_inputs(self, state: Record, c: ClientContext) -> Record:
        size = c.training.batch_size
        held = state.held
        if not len(held.y):
            x = c.train.x.new_zeros(size, *c.train.x.shape[1:])
            return Record(x=x, outputs=torch.zeros(size, c.problem.outputs), weight=torch.tensor(0.0))
        cloned = select_rows(held, np.resize(c.random("replay").permutation(len(held.y)), size))
        return Record(x=cloned.x, outputs=cloned.outputs, weight=torch.tensor(self.cloning))

    def penalty(self, inputs: Record, run: Pass, net: Net, batch: Batch, c: StepContext) -> Tensor:
        now = c.model.run(run.params, net.buffers, inputs.x, train=False).outputs
        if not c.problem.task.has_classes:
            return inputs.weight * (now - inputs.outputs).square().mean()
        stored = inputs.outputs.log_softmax(dim=1)
        return inputs.weight * (stored.exp() * (stored - now.log_softmax(dim=1))).sum(dim=1).mean()
