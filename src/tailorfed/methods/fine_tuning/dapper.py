from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Net, Record
from tailorfed.errors import InputError
from tailorfed.methods.choosing import least, listed, numbers, set_apart, summed_losses

_LAM = "dapper_lam"  # a buffer that the model never reads, so that it keeps the weight that it was tuned with


@dataclass(frozen=True)
class Dapper(Method):
    """For small clients and a public pool: each fine-tunes the shared model on its own mix of the two kinds of rows.

        w by FedAvg.  For each lam on a grid in [0, 1]:  fine-tune w on lam f_i + (1 - lam) f_pool
        keep the lam with the least loss on rows that were set apart;  fine-tune w with it on all the client's rows

    The rows set apart are training rows, so the run's validation rows still judge all methods alike; w has seen them.
    The pool is the public rows. Every client holds all of them, where the paper sends it 5 n_i. A batch has as many
    pool rows as own ones, weighted by 1 - lam and lam, where the paper draws each row with those chances. Batch norm
    sees both kinds. Mansour et al., arXiv:2002.10619.

    Args:
        lam: Weight of a client's own rows; by default each client chooses.
        choices: Weights to choose from, evenly spaced from 0 to 1.
        set_apart: Share of a client's training rows on which it chooses.
        tune_epochs: Epochs of fine-tuning.
    """

    needs_public = True
    shows: ClassVar[Mapping[str, str]] = {"own_rows_weight": "The chosen weight of own rows against public ones."}

    lam: float | None = setting(None, "weight of a client's own rows; by default each client chooses", ge=0, le=1)
    choices: int = setting(4, "weights to choose from, evenly spaced from 0 to 1", ge=2, le=21)
    set_apart: float = setting(0.2, "share of a client's training rows on which it chooses", gt=0, lt=1)
    tune_epochs: int = setting(2, "epochs of fine-tuning", ge=1)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if problem.public_rows and not problem.public_labels:
            raise InputError("dapper trains on the public rows, and they have no labels. Give --public rows that do.")
        module = model.module()
        module.register_buffer(_LAM, numbers(model, 0.0))
        return Architecture(module, model.head_layers, model.example)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        net = c.net(down.shared)
        zero = numbers(c.model, 0.0)
        if self.lam is not None:
            return Record(net=net, lam=zero + self.lam)
        return Record(net=net, lam=zero, trials=listed([net] * self.choices), losses=zero.expand(self.choices))

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        mixed = partial(Phase, epochs=self.tune_epochs, batches=2, public_batches=1, stream="tune")
        if self.lam is not None:
            return [mixed(self.tune)]
        fitted, judged = set_apart(c, self.set_apart)
        return [mixed(self.try_each, subset=fitted), Phase(self.judge, epochs=1, subset=judged), mixed(self.tune)]

    def try_each(self, work: Record, down: Record, batches: Sequence[Batch], c: StepContext) -> Record:
        trials = zip(vars(work.trials).values(), self._grid(), strict=True)
        return work.but(trials=listed([_mixed_step(net, lam, batches, c) for net, lam in trials]))

    def judge(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        losses = work.losses + summed_losses([net.weights for net in vars(work.trials).values()], batch, c)
        return work.but(losses=losses, lam=least(losses, [torch.zeros_like(work.lam) + lam for lam in self._grid()]))

    def tune(self, work: Record, down: Record, batches: Sequence[Batch], c: StepContext) -> Record:
        net = _mixed_step(work.net, work.lam, batches, c)
        return work.but(net=net.but(buffers=net.buffers | {_LAM: work.lam}))

    def client_numbers(self, net: Net, state: Record, down: Record, c: ClientContext) -> Mapping[str, Tensor]:
        return {"own_rows_weight": net.buffers[_LAM]}

    def _grid(self) -> list[float]:
        return [number / (self.choices - 1) for number in range(self.choices)]


def _mixed_step(net: Net, lam: float | Tensor, batches: Sequence[Batch], c: StepContext) -> Net:
    local, pool = batches
    shares = torch.cat([lam * local.share, (1 - lam) * pool.share])
    gradient, net = c.grad(net, Batch(torch.cat([local.x, pool.x]), torch.cat([local.y, pool.y]), shares, local.key))
    return c.step(net, gradient)
