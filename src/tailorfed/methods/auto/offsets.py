from dataclasses import dataclass

import torch

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights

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
        return Record(offsets=c.model.initial.only(names).map(torch.zeros_like))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        offsets = Net(params=state.offsets, buffers=Weights(), moments=c.training.optimizer.init(state.offsets))
        return Record(net=c.net(down.shared), offsets=offsets)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        net = work.net
        offsets = work.offsets
        head = c.model.head
        gradient, run = c.grad(net.but(params=net.params | (offsets.params + net.params)), batch)
        slopes = gradient.only(offsets.params)
        offsets = c.step(offsets, slopes | slopes.without(head) * self.boost)
        pull = c.training.plain_lr * self.lam / down.rows
        levels = offsets.params.only([name for name in head if name.endswith("bias")])
        offsets = offsets.but(params=offsets.params / (1 + pull) | levels / (1 + LEVEL * pull))
        return Record(net=c.step(net.but(buffers=run.buffers), gradient + net.params * self.decay), offsets=offsets)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return Record(offsets=work.offsets.params), Record(shared=work.net.weights)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared | (state.offsets + down.shared)))
