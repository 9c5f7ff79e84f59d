from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from tailorfed.core.contract.context import ClientContext, Problem, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Sum, Uplink
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError
from tailorfed.methods.distillation.by_class import class_means, of_labels, zeros_for
from tailorfed.tasks import CLASSIFICATION
from tailorfed.tasks.weighted import Weighted

_NEVER = -1e6  # the logit of a class that has no prototype


@dataclass(frozen=True)
class FedProto(Method):
    """For different label shares and any mix of models: only each class's mean features, its prototype, are shared.

        h = body(x);   loss = CE(head(h)) + lam mean((h - p_y)^2)
        client:  sends the mean h of each class that 5 or more of its people have
        server:  p_c = the mean of those over the clients that sent one; it stays as it was if none did
        prediction = the class of the nearest p_c

    The scored model has the head W = p, b = -|p|^2 / 2, whose largest output is the nearest prototype; its
    probabilities are not calibrated. Features of another width than the prototypes' are brought to it by adaptive
    average pooling, which is ours. A model with no hidden layer has its inputs as features, and cannot move them.
    A client with a class that has no prototype keeps the head that it trained.
    Clients count equally, where the paper weights them by their rows of the class. Tan et al., arXiv:2105.00243.

    Args:
        lam: Pull of features toward their prototype.
        width: The prototypes' width; by default that of the first model's features.
    """

    uplink: ClassVar[Uplink] = {"means": Sum(), "held": Sum()}
    sends = (
        "which labels 5 or more of your people have, and for each the mean of your model's features on its rows; for "
        "a model with no hidden layer that is the mean of the rows themselves"
    )
    tasks = (CLASSIFICATION, Weighted(CLASSIFICATION))
    mixed_models = True

    lam: float = setting(1.0, "pull of features toward their prototype", ge=0)
    width: int | None = setting(
        None, "the prototypes' width; by default that of the first model's features", ge=1, le=2**16
    )

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        model = model.with_thawed_head()
        layer = model.head_layers[0]
        head = dict(model.module().named_modules()).get(layer)
        is_plain = len(model.head_layers) == 1 and type(head) is nn.Linear and head.bias is not None
        with torch.no_grad():
            features = model.run(model.initial, model.initial, model.example, train=False).features
        if not is_plain or features.dim() != 2 or len(model.initial[_head(model, "bias")]) != problem.outputs:
            raise InputError(
                f"fedproto needs a head that is one linear layer with a bias, from a row's features to its classes, "
                f"and {layer!r} is not. Name one with --head, or use fd."
            )
        return model

    def init_server(self, s: ServerContext) -> Record:
        classes = s.problem.outputs
        width = self.width or s.model.initial[_head(s.model, "weight")].shape[1]
        return Record(prototypes=zeros_for(s.model, classes, width), known=zeros_for(s.model, classes, 1))

    def send(self, server: Record, s: ServerContext) -> Record:
        return server

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        prototypes = torch.where(replies.held > 0, replies.means / replies.held.clamp(min=1), server.prototypes)
        return Record(prototypes=prototypes, known=(server.known + replies.held).clamp(max=1))

    def init_client(self, c: ClientContext) -> Record:
        return Record(own=c.model.initial)

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        width = c.model.initial[_head(c.model, "weight")].shape[1]
        common = down.prototypes.shape[1]
        work = Record(net=c.net(state.own))
        return work if width == common else work.but(pooling=_pooling(width, common, zeros_for(c.model)))

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        def loss(run: Pass) -> Tensor:
            labels = c.problem.task.class_numbers(batch.y)
            gap = (_pooled(run.features, work) - of_labels(down.prototypes, labels)) * of_labels(down.known, labels)
            return c.loss(run.outputs, batch) + self.lam * batch.mean(gap.square().mean(dim=1))

        gradient, net = c.grad(work.net, batch, loss)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        weights = work.net.weights
        with torch.no_grad():
            h = torch.cat([c.model.run(weights, weights, x, train=False).features for x in c.train.x.split(512)])
        means, held = class_means(h, c)
        return Record(own=weights), Record(means=_pooled(means, work), held=held)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        p = down.prototypes
        work = self.begin(state, down, c)
        if not down.known.all() and not down.known[c.problem.task.class_numbers(c.train.y)].all():
            return work
        head = {
            _head(c.model, "weight"): p @ work.pooling.T if "pooling" in vars(work) else p,
            _head(c.model, "bias"): torch.where(down.known[:, 0] > 0, -p.square().sum(dim=1) / 2, _NEVER),
        }
        return Record(net=c.net(state.own | head))


def _head(model: Architecture, part: str) -> str:
    return f"{model.head_layers[0]}.{part}".lstrip(".")


def _pooled(features: Tensor, work: Record) -> Tensor:
    return features @ work.pooling if "pooling" in vars(work) else features


def _pooling(inputs: int, outputs: int, like: Tensor) -> Tensor:
    """Returns adaptive average pooling as a matrix, [inputs, outputs], so that it can be folded into the head."""
    place = torch.arange(inputs, device=like.device)[:, None]
    window = torch.arange(outputs, device=like.device)
    inside = (((place + 1) * outputs > window * inputs) & (place * outputs < (window + 1) * inputs)).to(like.dtype)
    return inside / inside.sum(dim=0)
