from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Sum, Uplink
from tailorfed.core.model.architecture import Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record
from tailorfed.methods.distillation.by_class import class_means, of_labels, zeros_for
from tailorfed.tasks import CLASSIFICATION
from tailorfed.tasks.weighted import Weighted


@dataclass(frozen=True)
class FD(Method):
    """For tiny messages and any mix of models: clients teach each other only their mean prediction for each label.

        p_ic = the mean of softmax(outputs) over client i's rows of label c, if 5 people or more have it
        t_ic = the mean of p_jc over the other clients that hold c
        loss = CE(label) + gamma CE(t_iy),   without the second term where no other client holds y

    Each client's own model is scored. p_ic is taken after a round's steps, not during them. A client sends the change
    in its p_i, so that the server's sum holds everyone's latest, sampled or not, and each can take itself out of it.
    Jeong et al., arXiv:1811.11479.

    Args:
        gamma: Weight of the others' predictions; 0 is training alone.
    """

    uplink: ClassVar[Uplink] = {"change": Sum()}
    sends = "which labels 5 or more of your people have, and for each your model's mean prediction on its rows"
    tasks = (CLASSIFICATION, Weighted(CLASSIFICATION))
    mixed_models = True

    gamma: float = setting(1.0, "weight of the others' predictions; 0 is training alone", ge=0)

    def init_server(self, s: ServerContext) -> Record:
        return Record(total=zeros_for(s.model, s.problem.outputs, s.problem.outputs))

    def send(self, server: Record, s: ServerContext) -> Record:
        return server

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return Record(total=server.total + replies.change)

    def init_client(self, c: ClientContext) -> Record:
        nothing = zeros_for(c.model, c.problem.outputs, c.problem.outputs)
        return Record(own=c.model.initial, sent=nothing, is_heard=torch.tensor(True))

    def init_newcomer(self, down: Record, c: ClientContext) -> Record:
        return self.init_client(c).but(is_heard=torch.tensor(False))  # the frozen sum holds nothing of it

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        others = down.total - state.sent if state.is_heard else down.total
        holders = others.sum(dim=1, keepdim=True).round()  # each p_jc sums to 1
        return Record(net=c.net(state.own), teacher=torch.where(holders > 0, others / holders.clamp(min=1), 0))

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        def loss(run: Pass) -> Tensor:
            labels = c.problem.task.class_numbers(batch.y)
            taught = -(of_labels(work.teacher, labels) * run.outputs.log_softmax(dim=1)).sum(dim=1)
            return c.loss(run.outputs, batch) + self.gamma * batch.mean(taught)

        gradient, net = c.grad(work.net, batch, loss)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        p, _ = class_means(c.outputs(work.net, c.train.x).softmax(dim=1), c)
        return state.but(own=work.net.weights, sent=p), Record(change=p - state.sent)
