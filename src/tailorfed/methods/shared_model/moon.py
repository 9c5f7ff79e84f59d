from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record

_LEAST_SQUARED_LENGTH = 1e-16  # ReLU can make all of a row's features zero


@dataclass(frozen=True)
class MOON(Method):
    """FedAvg whose clients keep their features nearer the shared model's than their own last model's.

        z = body(x);   z_shared and z_last from the shared model and the client's last one, both fixed
        loss = f_i + mu log(1 + exp((cos(z, z_last) - cos(z, z_shared)) / temperature))

    A client's first round is FedAvg's. The features are the head's input. The paper's projection head is two more
    hidden layers, which `--model` can add. Li, He and Song, arXiv:2103.16257.

    Args:
        mu: Weight of the contrastive loss; 0 is FedAvg.
        temperature: The lower, the more sharply the two similarities are told apart.
    """

    mu: float = setting(1.0, "weight of the contrastive loss; 0 is FedAvg", ge=0)
    temperature: float = setting(0.5, "the lower, the more sharply the two similarities are told apart", ge=0.05)

    def check_model(self, model: Architecture) -> Sequence[str]:
        return [] if model.body & model.trainable else ["moon is fedavg here, since no layer before the head trains."]

    def init_client(self, c: ClientContext) -> Record:
        return Record(last=c.model.initial, trained=torch.tensor(False))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared), last=state.last if state.trained else down.shared)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        shared = _directions(c.model.features(down.shared, batch.x))
        last = _directions(c.model.features(work.last, batch.x))

        def loss(run: Pass) -> Tensor:
            lead_of_last = (_directions(run.features) * (last - shared)).sum(dim=1) / self.temperature
            return c.loss(run.outputs, batch) + self.mu * batch.mean((1 + lead_of_last.exp()).log())

        gradient, net = c.grad(work.net, batch, loss)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return Record(last=work.net.weights, trained=torch.tensor(True)), Record(shared=work.net.weights)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared))


def _directions(features: Tensor) -> Tensor:
    rows = features.flatten(1)
    return rows / (rows.square().sum(dim=1, keepdim=True) + _LEAST_SQUARED_LENGTH).sqrt()
