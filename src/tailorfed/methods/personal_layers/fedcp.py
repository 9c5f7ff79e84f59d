import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from tailorfed.core.contract.context import ClientContext, Problem, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.models.analysis.occlusion import are_images, as_shown, occlusion_maps
from tailorfed.models.layers import with_new_head
from tailorfed.models.parts.policy_head import PolicyHead

_BANDWIDTHS = (10, 15, 20, 50)
_MOST_ROWS = 1024  # that a client's personal share is measured on
_MOST_FEATURES = 4096  # the policy has 2 K^2 weights


@dataclass(frozen=True)
class FedCP(Method):
    """A small policy network divides each row's features between a private and a shared head.

        h = body(x);   v = sum of the rows of Hp, fixed for the round
        (s, r) = softmax over the two halves of ReLU(LayerNorm(Linear(h v / |v|)))
        outputs = Hp(s h) + Hg(r h),   Hg frozen
        loss = task loss + lam MMD^2(h, the received body's h)

    The body, the policy and (Hp + Hg) / 2 are averaged. The softmax has no Gumbel noise, which the authors' code adds
    even when scoring. The report's maps come from covering patches, which suits any model, and not from Grad-CAM.
    Zhang et al., arXiv:2307.01217.

    Args:
        lam: Weight of the MMD term; the paper's is 5 for the cnn.
        policy: Learn how to divide the features; without it s = r = 1/2.
        images: Training images of a client that the report shows, with each head's map.
    """

    sends = "the weights of your model's body and policy, and the mean of your own head and the shared one"
    shows: ClassVar[Mapping[str, str]] = {
        "personal_share": "How much of each feature goes to the personal head and not to the global one, on average "
        "over training rows. It starts near 0.5.",
        "image": "Training images with different labels, as asked for by the setting fedcp.images.",
        "global": "Where covering the image most lowers the global head's support for the true class, or most changes "
        "the number that it predicts.",
        "personal": "The same for the personal head, on the same scale: the brighter map matters more.",
    }

    lam: float = setting(1.0, "weight of the MMD term; the paper's is 5 for the cnn", ge=0)
    policy: bool = setting(True, "learn how to divide the features; without it s = r = 1/2")
    images: int = setting(0, "training images of a client that the report shows, with each head's map", ge=0, le=8)

    def network_spec(self) -> str:
        return f"fedcp policy={json.dumps(self.policy)}"

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        return with_new_head(model, self._policy_head, self.name)

    def _policy_head(self, head: nn.Linear) -> PolicyHead:
        if head.in_features > _MOST_FEATURES:
            raise InputError(
                f"fedcp takes at most {_MOST_FEATURES:,} features into the head, and this model has "
                f"{head.in_features:,}. Use a model with a narrower last hidden layer."
            )
        return PolicyHead(head, self.policy)

    def init_server(self, s: ServerContext) -> Record:
        return Record(shared=s.model.initial.without(_part(s.model, "personal") | _part(s.model, "context")))

    def init_client(self, c: ClientContext) -> Record:
        return Record(head=_part(c.model, "personal"))

    def init_newcomer(self, down: Record, c: ClientContext) -> Record:
        """Hp starts as Hg, as it did for the members."""
        pairs = zip(_part(c.model, "personal"), _part(c.model, "shared"), strict=True)
        return Record(head=Weights({personal: down.shared[shared] for personal, shared in pairs}))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        v = functional.normalize(state.head[_name(c.model, "personal.weight")].sum(dim=0), dim=0)
        net = c.net(down.shared | state.head | {_name(c.model, "context"): v})
        return Record(net=net, received=net.but(moments=Record()))

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        received = c.forward(work.received, batch).features

        def loss(run: Pass) -> Tensor:
            return c.loss(run.outputs, batch) + self.lam * squared_mmd(run.features, received, batch.share)

        gradient, net = c.grad(work.net, batch, loss)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        weights = work.net.weights
        head = weights.only(state.head)
        pairs = zip(_part(c.model, "shared"), _part(c.model, "personal"), strict=True)
        blend = {shared: (weights[shared] + weights[personal]) / 2 for shared, personal in pairs}
        return Record(head=head), Record(shared=down.shared | weights.only(down.shared) | blend)

    def client_numbers(self, net: Net, state: Record, down: Record, c: ClientContext) -> Mapping[str, Tensor]:
        rows = c.random("share").permutation(len(c.train.y))[:_MOST_ROWS]
        features = c.model.features(net.weights, c.train.x[rows])
        return {"personal_share": _head(c.model, net).personal_share(features).mean()}

    def client_images(self, net: Net, c: ClientContext) -> Mapping[str, Tensor]:
        if not self.images or not are_images(c.train.x):
            return {}
        head = _head(c.model, net)
        rows = _varied_rows(c, self.images)

        def support(label: Tensor, x: Tensor) -> Tensor:
            parts = torch.stack([part.flatten(1) for part in head.parts(c.model.features(net.weights, x))], dim=1)
            return parts[..., label] - parts.mean(dim=2) if c.problem.task.has_classes else parts[..., 0]

        x = c.train.x[rows]
        maps = torch.stack([occlusion_maps(partial(support, c.train.y[row]), c.train.x[row]) for row in rows])
        maps = maps.relu() if c.problem.task.has_classes else maps.abs()
        personal, shared = (maps / maps.amax(dim=(1, 2, 3), keepdim=True).clamp_min(1e-12)).unbind(dim=1)
        return {"image": as_shown(x), "global": as_shown(x, shared), "personal": as_shown(x, personal)}


def _head(model: Architecture, net: Net) -> PolicyHead:
    return cast(PolicyHead, model.borrowed_module(net.weights).get_submodule(model.head_layers[0]))


def _varied_rows(c: ClientContext, count: int) -> list[int]:
    """Returns one row of each label, the commonest label first, and then a second of each."""
    by_label: dict[float, list[int]] = {}
    labels = c.train.y.reshape(len(c.train.y), -1)[:, 0].tolist()
    for row in c.random("images").permutation(len(labels)).tolist():
        by_label.setdefault(labels[row], []).append(row)
    groups = sorted(by_label.values(), key=len, reverse=True)
    return [rows[turn] for turn in range(count) for rows in groups if turn < len(rows)][:count]


def squared_mmd(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """Returns mean k(X, X) + mean k(Y, Y) - 2 mean k(X, Y), with `share` as the weight of each row."""

    def mean_kernel(a: Tensor, b: Tensor) -> Tensor:
        a = a.flatten(1)
        b = b.flatten(1)
        distances = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1) - 2 * (a @ b.T)
        kernel = sum(torch.exp(distances * (-0.5 / bandwidth)) for bandwidth in _BANDWIDTHS)
        return (kernel * share[:, None] * share).sum()

    return mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second)


def _name(model: Architecture, part: str) -> str:
    return f"{model.head_layers[0]}.{part}".lstrip(".")


def _part(model: Architecture, part: str) -> Weights:
    return model.initial.only([_name(model, part + ending) for ending in ("", ".weight", ".bias")])
