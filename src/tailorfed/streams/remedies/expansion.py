"""A network that grows with each task."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tailorfed.core.architecture import Architecture
from tailorfed.core.record import Record
from tailorfed.core.weights import Weights
from tailorfed.streams.remedies.tasks import TaskRemedy, chain, with_parameters


@dataclass(frozen=True)
class Expansion(TaskRemedy):
    """Each task adds as many units to every hidden layer as the model has, and a head.

        W = [[old, 0], [lateral, new]]:   new units read old ones, and old ones never read new ones

    Rusu et al., arXiv:1606.04671.
    """

    name = "expansion"

    def extended(self, model: Architecture) -> Architecture:
        layers = chain(super().extended(model), self.name)[1:]
        weights = {f"{layer}.lateral": model.initial[f"{layer}.weight"] for layer in layers}
        return with_parameters(
            model, {name: torch.cat([0 * own] * (self.tasks - 1), 1) for name, own in weights.items()}
        )

    def first(self, model: Architecture) -> Record:
        return Record(old=Weights())

    def view(self, now: Record, change: Weights, model: Architecture, key: Tensor | None) -> Weights:
        weights = dict(model.initial + change)
        layers = [name.removesuffix(".bias") for name in weights if name.endswith(".bias")]
        if now.old:
            for below, layer in itertools.pairwise([None, *layers]):
                weight = f"{layer}.weight"
                bias = f"{layer}.bias"
                new = weights[weight]
                old = now.old[weight]
                if below:
                    old = torch.cat([old, new.new_zeros(len(old), *new.shape[1:])], dim=1)
                    new = torch.cat([change[f"{layer}.lateral"][:, : now.old[weight].shape[1]], new], dim=1)
                weights[weight] = new if layer == layers[-1] else torch.cat([old, new])
                weights[bias] = weights[bias] if layer == layers[-1] else torch.cat([now.old[bias], weights[bias]])
        return Weights(weights)

    def locked(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        head, *hidden = reversed(chain(model, self.name))
        units = Weights({layer: torch.tensor(weights[f"{layer}.weight"].shape[:2]) for layer in hidden})
        return Record(old=weights), Record(own=weights.only([f"{head}.weight", f"{head}.bias"]), units=units)

    def earlier(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        weights = dict(kept.own)
        for layer, (outputs, inputs) in kept.units.items():
            weights[f"{layer}.weight"] = now.old[f"{layer}.weight"][:outputs, :inputs].contiguous()
            weights[f"{layer}.bias"] = now.old[f"{layer}.bias"][:outputs]
        return Weights(weights)


def widened(model: Architecture, weights: Weights) -> Architecture:
    """The model with layers as wide as those of `weights`."""
    module = model.module()
    for name, values in weights.items():
        path, _, own = name.rpartition(".")
        layer = module.get_submodule(path)
        layer.register_parameter(own, nn.Parameter(values.clone()))
        if own == "weight":
            sizes = ("out_features", "in_features") if isinstance(layer, nn.Linear) else ("out_channels", "in_channels")
            vars(layer).update(zip(sizes, values.shape, strict=False))
    return Architecture(module, model.head_layers, model.example)
