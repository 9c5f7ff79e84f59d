from dataclasses import dataclass

import torch

from tailorfed.core.batch import Batch
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.method import Method
from tailorfed.core.record import Net, Record
from tailorfed.core.weights import Weights

LEVEL = 0.03  # of the pull, for the head's bias: clients differ most often in their base rate or mean


@dataclass(frozen=True)
class Offsets(Method):
    """Partial pooling: a shared model, and private offsets to its head and its biases.

        min  sum_i  n_i (f_i(w + v_i) + decay / 2 |w|^2) + lam / 2 |v_i|^2

    The pull is a prior, worth lam rows, so a small client stays near w and a large one goes its own way. It is applied
    as a proximal step, which is stable for any lam. `down.rows` is n_i.
    """

    lam: float = 10.0
    decay: float = 0.0
    boost: float = 1.0  # of the step, and so of the prior's variance, for the biases of hidden layers

    def init_client(self, c: ClientContext) -> Record:
        names = [name for name in c.model.trainable if name in c.model.head or name.endswith("bias")]
        return Record(own=c.model.initial.only(names).map(torch.zeros_like))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        own = Net(params=state.own, buffers=Weights(), moments=c.training.fresh_moments(state.own))
        return Record(net=c.net(down.shared), own=own)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        net = work.net
        own = work.own
        head = c.model.head
        gradient, run = c.grad(net.but(params=net.params | (own.params + net.params)), batch)
        own = c.step(own, gradient.only(own.params) | gradient.only(own.params).without(head) * self.boost)
        pull = c.training.plain_lr * self.lam / down.rows
        levels = own.params.only([name for name in head if name.endswith("bias")])
        own = own.but(params=own.params / (1 + pull) | levels / (1 + LEVEL * pull))
        return Record(net=c.step(net.but(buffers=run.buffers), gradient + net.params * self.decay), own=own)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return Record(own=work.own.params), Record(shared=work.net.weights)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared | (state.own + down.shared)))
