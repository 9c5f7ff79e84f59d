from dataclasses import dataclass
from typing import ClassVar

import torch

from tailorfed.core.contract.context import ClientContext, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Mean, Sum, Uplink
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record


@dataclass(frozen=True)
class FedDyn(Method):
    """One shared model without FedAvg's drift: each client's loss is tilted until its minimum is the common one.

        client:  w_i = epochs of SGD from w on f_i(v) - <g_i, v> + alpha/2 |v - w|^2;   g_i = g_i - alpha (w_i - w)
        server:  h = h - alpha / m sum_i (w_i - w);   w = the plain mean of the w_i - h / alpha

    m counts all clients, sampled or not. Every client counts the same, whatever its rows, and batch-norm statistics
    are plainly averaged. Acar et al., arXiv:2111.04263.

    Args:
        alpha: Pull toward the shared model.
    """

    # The number of replies turns their mean into the sum that h needs, so only one model travels.
    uplink: ClassVar[Uplink] = {"shared": Mean(weighted=False), "count": Sum()}
    sends = "the weights of your model, after training on your rows"

    alpha: float = setting(0.1, "pull toward the shared model", gt=0)

    def init_server(self, s: ServerContext) -> Record:
        # The sum of all changes so far, rather than h, so that h stays right when a member joins late.
        return Record(shared=s.model.initial, moved=s.model.initial.only(s.model.trainable).map(torch.zeros_like))

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        mean = replies.shared.only(server.moved)
        moved = server.moved + (mean - server.shared) * replies.count
        return Record(shared=replies.shared | (mean + moved / s.problem.clients), moved=moved)

    def init_client(self, c: ClientContext) -> Record:
        return Record(tilt=c.model.initial.only(c.model.trainable).map(torch.zeros_like))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared), tilt=state.tilt)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient - work.tilt + self.alpha * (net.params - down.shared)))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        tilt = state.tilt - self.alpha * (work.net.params - down.shared)
        one = next(iter(tilt.values())).new_ones(())
        return Record(tilt=tilt), Record(shared=work.net.weights, count=one)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared))
