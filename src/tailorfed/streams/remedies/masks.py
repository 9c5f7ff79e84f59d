"""Remedies whose tasks share one network through masks."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from tailorfed.core.contract.context import StepContext
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors import keys
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.streams.remedies.layers import body_matrices, layer_chain, with_parameters
from tailorfed.streams.remedies.tasks import TaskRemedy

_FIRST_SCORE = 0.01
_THRESHOLD = 0.005
_STEEPEST = 400.0
_LARGEST_EMBEDDING = 6.0


@dataclass(frozen=True)
class PackNet(TaskRemedy):
    """A task trains the free weights, releases the smallest, retrains the rest and locks them.

    Task t uses only the weights of tasks up to t. The server chooses what is released, by the clients' mean
    magnitudes, so that averaging never mixes tasks. Mallya and Lazebnik, arXiv:1711.05769.
    """

    name = "packnet"

    release: float = setting(0.5, "the share of its weights that a task gives back", gt=0, lt=1)
    release_after: int = setting(10, "rounds of a task before that; the rest retrain", ge=1)

    def first_task(self, model: Architecture) -> Record:
        ones = _ones_like(model.initial.only(body_matrices(model)))
        return Record(base=model.initial, free=ones, visible=ones)

    def view(self, now: Record, change: Weights, model: Architecture, key: Tensor | None) -> Weights:
        return (change + now.base) | now.visible * (now.free * change + now.base)

    def sum_round(self) -> int:
        return self.release_after

    def summand(self, weights: Weights) -> Weights:
        return weights.map(torch.abs)

    def apply_sum(self, now: Record, total: Weights) -> Record:
        """Releases the free weights whose magnitudes have the smallest sums."""

        def visible(free: Tensor, sizes: Tensor) -> Tensor:
            order = torch.where(free > 0, sizes, torch.inf).flatten().argsort(stable=True)
            released = order[: int(self.release * free.sum())]
            return torch.ones_like(free).flatten().index_fill(0, released, 0).view_as(free)

        return now.but(visible=now.free.map(visible, total))

    def lock(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        kept = Record(own=weights.without(now.free), mask=now.visible.map(Tensor.bool))
        return Record(base=weights, free=_ones_like(now.free) - now.visible, visible=_ones_like(now.free)), kept

    def ended_model(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        return kept.own | kept.mask * self.view(now, change, model, None)


@dataclass(frozen=True)
class Piggyback(TaskRemedy):
    """The first task trains the backbone. Each later one only learns which of its weights to use.

        w = backbone * [score > 0.005],   scores from 0.01, with the gradient passed straight through

    Mallya et al., arXiv:1801.06519.
    """

    name = "piggyback"

    def first_task(self, model: Architecture) -> Record:
        return Record(base=model.initial, backbone=Weights())

    def view(self, now: Record, change: Weights, model: Architecture, key: Tensor | None) -> Weights:
        def masked(backbone: Tensor, moved: Tensor) -> Tensor:
            is_used = (_FIRST_SCORE + moved > _THRESHOLD).to(moved.dtype)
            return backbone * _straight_through(is_used, moved / backbone.abs().mean())  # at any scale of the weights

        return (change + now.base) | now.backbone.map(masked, change)

    def lock(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        shared = weights.only(body_matrices(model))
        kept = Record(own=weights.without(shared), mask=shared.map(lambda tensor: tensor != 0))
        backbone = now.backbone if now.backbone else shared
        return Record(base=weights, backbone=backbone), kept

    def ended_model(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        return kept.own | kept.mask * now.backbone


@dataclass(frozen=True)
class HAT(TaskRemedy):
    """Hard attention: a task gates each unit, and cannot change a weight between units that earlier tasks use.

        a = sigmoid(s e),   A = the largest earlier a,   a weight's change is scaled by 1 - min(A_out, A_in)
        loss + sparsity * sum a (1 - A) / sum (1 - A)

    s is 400 in predictions. A stream has no epochs to raise it over, so each step draws it from 1/400 to 400.
    The gradient of e is compensated as in the paper. Serra et al., arXiv:1801.01423.
    """

    name = "hat"

    sparsity: float = setting(0.75, "the price of units that no task has used yet", ge=0)

    def extend(self, model: Architecture) -> Architecture:
        return with_parameters(model, dict(self._gates(model).map(torch.zeros_like)))

    def first_task(self, model: Architecture) -> Record:
        return self._begin_task(model.initial, self._gates(model).map(torch.zeros_like), 0)

    def view(self, now: Record, change: Weights, model: Architecture, key: Tensor | None) -> Weights:
        return _gated(self._ungated(now, change), self._attention(now, change, key))

    def penalty(self, inputs: Record, run: Pass, net: Net, batch: Batch, c: StepContext) -> Tensor:
        attention = self._attention(inputs, run.params - c.model.initial, batch.key)
        unused = _ones_like(inputs.used) - inputs.used
        return self.sparsity * attention.dot(unused) / unused.dot(_ones_like(unused)).clamp(min=1)

    def lock(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        attention = self._attention(now, change, None)
        plain = self._ungated(now, change)
        kept = Record(own=plain.without(now.free), attention=attention)
        following = self._begin_task(plain, now.used.map(torch.maximum, attention), int(now.task) + 1)
        return following, kept

    def ended_model(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        return _gated(self._ungated(now, change) | kept.own, kept.attention)

    def _gates(self, model: Architecture) -> Weights:
        return Weights(
            {f"{layer}.gate": model.initial[f"{layer}.bias"] for layer in layer_chain(model, self.name)[:-1]}
        )

    def _begin_task(self, base: Weights, used: Weights, task: int) -> Record:
        free = {}
        random = keys.generator("embeddings", task)
        for below, name in itertools.pairwise(["", *used]):
            layer = name.removesuffix(".gate")
            weight = base[name.removesuffix("gate") + "weight"]
            taken = used[name][:, None]
            if below:
                taken = torch.minimum(taken, used[below].repeat_interleave(weight.shape[1] // len(used[below])))
            free[f"{layer}.weight"] = (1 - taken).view(*taken.shape, *[1] * (weight.dim() - 2))
            free[f"{layer}.bias"] = 1 - used[name]
        embeddings = used.map(lambda tensor: tensor.new_tensor(random.normal(size=len(tensor))))
        return Record(base=base, used=used, free=Weights(free), embeddings=embeddings, task=torch.tensor(task))

    def _ungated(self, now: Record, change: Weights) -> Weights:
        return now.base + (change | now.free * change)

    def _attention(self, now: Record, change: Weights, key: Tensor | None) -> Weights:
        s = _STEEPEST if key is None else 1 / _STEEPEST + _STEEPEST * keys.uniform(key, 7919, (1,), torch.float32)

        def gate(e: Tensor) -> Tensor:
            e = e.clamp(-_LARGEST_EMBEDDING, _LARGEST_EMBEDDING)
            return _straight_through(torch.sigmoid(s * e), _STEEPEST * torch.sigmoid(e))

        return (now.embeddings + change).map(gate)


def _gated(weights: Weights, attention: Weights) -> Weights:
    """Scales each unit's incoming weights by its gate. ReLU and pooling pass that factor on."""
    gated = {}
    for name, gates in attention.items():
        for kind in ("weight", "bias"):
            scaled = name.removesuffix("gate") + kind
            gated[scaled] = weights[scaled] * gates.view(-1, *[1] * (weights[scaled].dim() - 1))
    return weights | gated


def _straight_through(value: Tensor, surrogate: Tensor) -> Tensor:
    """Returns `value`, with the gradient of `surrogate`."""
    return value.detach() + (surrogate - surrogate.detach())


def _ones_like(weights: Weights) -> Weights:
    return weights.map(torch.ones_like)
