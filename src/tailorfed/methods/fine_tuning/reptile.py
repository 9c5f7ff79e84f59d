from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch

from tailorfed.core.contract.context import ClientContext, ServerContext, StepContext
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Mean, Uplink
from tailorfed.core.steps.optimizers import Adam
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.methods.fine_tuning.fedavg_ft import FedAvgFT


@dataclass(frozen=True)
class Reptile(FedAvgFT):
    """A shared model that is trained to fine-tune well, where plain fine-tuning of FedAvg falls short.

        g = w - the mean of the clients' w_i
        stage 1, for fedavg_rounds:  the run's epochs, a mean by rows;   m = momentum m + g;   w = w - server_lr m
        stage 2, from then on:       meta_steps steps, a plain mean;     w takes one step of Adam along g
        stage 3:                     each client fine-tunes a copy, with the optimizer that it trained with

    The copy is scored, and a simulation also reports the score before stage 3. The round that is selected may lie in
    either stage. Batch-norm statistics are averaged as in FedAvg. Jiang et al., arXiv:1909.12488.

    Args:
        tune_epochs: Epochs of fine-tuning.
        fedavg_rounds: Rounds of stage 1.
        momentum: The server's momentum in stage 1.
        server_lr: The server's step in stage 1.
        meta_steps: A client's steps in a round of stage 2.
        adam_lr: The server's step in stage 2.
    """

    # A mean of `change` over a mean of `say` is weighted by rows in one stage, and unweighted in the other.
    uplink: ClassVar[Uplink] = {"change": Mean(weighted=False), "say": Mean(weighted=False), "buffers": Mean()}
    sends = "the change in your model's weights, after training on your rows"
    measures = ("before_tuning",)

    fedavg_rounds: int = setting(20, "rounds of stage 1", ge=0)
    momentum: float = setting(0.9, "the server's momentum in stage 1", ge=0, lt=1)
    server_lr: float = setting(1.0, "the server's step in stage 1", gt=0)
    meta_steps: int = setting(10, "a client's steps in a round of stage 2", ge=1)
    adam_lr: float = setting(0.001, "the server's step in stage 2", gt=0)

    def init_server(self, s: ServerContext) -> Record:
        net = self._adam(s).net(s.model.initial)
        return Record(shared=s.model.initial, velocity=net.params.map(torch.zeros_like), moments=net.moments)

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        gradient = replies.change / replies.say
        shared = server.shared | replies.buffers
        if s.round <= self.fedavg_rounds:
            velocity = self.momentum * server.velocity + gradient
            return server.but(shared=shared | (shared.only(velocity) - self.server_lr * velocity), velocity=velocity)
        adam = self._adam(s)
        net = adam.step(adam.net(shared).but(moments=server.moments), gradient)
        return server.but(shared=shared | net.params, moments=net.moments)

    def _adam(self, s: ServerContext) -> StepContext:
        return StepContext(s.model, replace(s.training, optimizer=Adam(), lr=self.adam_lr), s.problem)

    def init_client(self, c: ClientContext) -> Record:
        like = next(iter(c.net(c.model.initial).params.values()))
        return Record(rows=like.new_tensor(len(c.train.y)))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared))

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.step, steps=None if c.round <= self.fedavg_rounds else self.meta_steps)]

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        say = state.rows if c.round <= self.fedavg_rounds else torch.ones_like(state.rows)
        change = down.shared.only(work.net.params) - work.net.params
        return state, Record(change=change * say, say=say, buffers=work.net.buffers)
