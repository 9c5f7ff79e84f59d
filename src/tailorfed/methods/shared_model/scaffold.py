from dataclasses import dataclass
from typing import ClassVar

import torch

from tailorfed.core.contract.context import ClientContext, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.uplink import Mean, Sum, Uplink
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record


@dataclass(frozen=True)
class Scaffold(Method):
    """One shared model without FedAvg's drift, for unlike clients that take many steps a round.

        client:  v = v - lr (grad f_i(v) - c_i + c), from v = w;   then c_i = the mean of the round's grad f_i(v)
        server:  w = the plain mean of the v;   c = the mean of c_i over all clients, sampled or not

    Under SGD that c_i is the paper's c_i - c + (w - v) / (steps lr). The paper has no Adam, under which its formula
    would not give a gradient; here the corrected gradient goes into Adam, and c_i is still the mean gradient. Every
    client counts the same, whatever its rows, and twice FedAvg's bytes travel. Karimireddy et al., arXiv:1910.06378.
    """

    uplink: ClassVar[Uplink] = {"shared": Mean(weighted=False), "change": Sum()}
    sends = "the weights of your model, after training on your rows, and the change in its mean gradient on them"

    def init_server(self, s: ServerContext) -> Record:
        # The sum of the c_i, not their mean, so that c stays right when a member joins late.
        return Record(shared=s.model.initial, total=s.model.initial.only(s.model.trainable).map(torch.zeros_like))

    def send(self, server: Record, s: ServerContext) -> Record:
        return Record(shared=server.shared, control=server.total / s.problem.clients)

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return Record(shared=replies.shared, total=server.total + replies.change)

    def init_client(self, c: ClientContext) -> Record:
        return Record(control=c.model.initial.only(c.model.trainable).map(torch.zeros_like))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        gradients = down.control.map(torch.zeros_like)
        steps = next(iter(gradients.values())).new_zeros(())
        return Record(net=c.net(down.shared), correction=down.control - state.control, gradients=gradients, steps=steps)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        net = c.step(net, gradient + work.correction)
        return work.but(net=net, gradients=work.gradients + gradient, steps=work.steps + 1)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        control = work.gradients / work.steps.clamp(min=1)
        return Record(control=control), Record(shared=work.net.weights, change=control - state.control)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared))
