from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION
from tailorfed.tasks.weighted import Weighted

_PRIVATE = "own head/"  # before the names of the private head's weights, while they train beside the shared ones
_ABSENT = 1e-12  # the count of a class that a client lacks, so that its logarithm is finite


@dataclass(frozen=True)
class FedRoD(Method):
    """For clients with different shares of the classes: a class-balanced shared model, plus a private correction.

        h = body(x);   z = head(h)
        shared loss  = CE(z + log n_i),   n_i the client's count of each class
        private loss = CE(z + own head(h)),   with no gradient into z or h

    z + own head(h) is scored. Both heads are linear, so the client's model has their sum as its head. The private head
    starts at 0. This is the paper's linear variant, without its hypernetwork. Chen and Chao, arXiv:2107.00778.
    """

    tasks = (CLASSIFICATION, Weighted(CLASSIFICATION))
    sends = "the shared model's weights, after training on your rows; your own head and class counts stay here"

    def check_model(self, model: Architecture) -> Sequence[str]:
        head = dict(model.module().named_modules()).get(model.head_layers[0])
        if len(model.head_layers) == 1 and type(head) is nn.Linear:
            run = model.run(model.initial, model.initial, model.example, train=False)
            ours, theirs = (z.flatten(1).log_softmax(1) for z in (head(run.features), run.outputs))
            if ours.shape == theirs.shape and (ours.is_meta or torch.allclose(ours, theirs, atol=1e-4)):
                return []
        raise InputError("fedrod needs a head that is one linear layer and gives the logits. Use fedper or ditto.")

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        return model.with_thawed_head()

    def init_client(self, c: ClientContext) -> Record:
        return Record(own=_head(c.model).map(torch.zeros_like))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        net = c.net(down.shared)
        params = net.params | {_PRIVATE + name: tensor for name, tensor in state.own.items()}
        net = Net(params=params, buffers=net.buffers, moments=c.training.optimizer.init(params))
        y = c.train.y
        labels, weights = (y, 1) if y.dim() == 1 else (y[:, 0], y[:, -1:])  # a row's weight comes last
        counts = (weights * (labels[:, None] == torch.arange(c.problem.outputs, device=y.device))).sum(dim=0)
        return Record(net=net, log_counts=counts.to(next(iter(params.values()))).clamp_min(_ABSENT).log())

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        def loss(run: Pass) -> Tensor:
            correction = functional.linear(run.features.detach(), *_private_head(run.params, c.model).values()).flatten(
                1
            )
            return c.loss(run.outputs + work.log_counts, batch) + c.loss(run.outputs.detach() + correction, batch)

        gradient, net = c.grad(work.net, batch, loss)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return Record(own=_private_head(work.net.params, c.model)), Record(shared=work.net.weights.only(down.shared))

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared | (state.own + down.shared)))


def _head(model: Architecture) -> Weights:
    """Returns the head's weight, and then its bias if it has one."""
    return model.initial.only(model.head)


def _private_head(params: Weights, model: Architecture) -> Weights:
    return Weights({name: params[_PRIVATE + name] for name in _head(model)})
