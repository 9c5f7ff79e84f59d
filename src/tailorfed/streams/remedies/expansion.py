"""A remedy whose network grows with each task."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.streams.remedies.layers import layer_chain, with_parameters
from tailorfed.streams.remedies.tasks import TaskRemedy


@dataclass(frozen=True)
class Expansion(TaskRemedy):
    """Each task adds as many units to every hidden layer as the model has, and a head.

        W = [[old, 0], [lateral, new]]:   new units read old ones, and old ones never read new ones

    Rusu et al., arXiv:1606.04671.
    """

    name = "expansion"
    grows_model = True

    def extend(self, model: Architecture) -> Architecture:
        laterals = {}
        for layer in layer_chain(model, self.name)[1:]:
            zeros = torch.zeros_like(model.initial[f"{layer}.weight"])
            laterals[f"{layer}.lateral"] = torch.cat([zeros] * (self.tasks - 1), dim=1)
        return with_parameters(model, laterals)

    @classmethod
    def model_for(cls, model: Architecture, weights: Weights) -> Architecture:
        """Returns the model with layers as wide as those of `weights`."""
        module = model.module()
        for name, values in weights.items():
            path, _, parameter = name.rpartition(".")
            layer = module.get_submodule(path)
            layer.register_parameter(parameter, nn.Parameter(values.clone()))
            if parameter == "weight":
                kind = "features" if isinstance(layer, nn.Linear) else "channels"
                setattr(layer, f"out_{kind}", values.shape[0])
                setattr(layer, f"in_{kind}", values.shape[1])
        return Architecture(module, model.head_layers, model.example)

    def first_task(self, model: Architecture) -> Record:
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
                if layer == layers[-1]:  # each task has its own head
                    weights[weight] = new
                else:
                    weights[weight] = torch.cat([old, new])
                    weights[bias] = torch.cat([now.old[bias], weights[bias]])
        return Weights(weights)

    def lock(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        head, *hidden = reversed(layer_chain(model, self.name))
        units = Weights({layer: torch.tensor(weights[f"{layer}.weight"].shape[:2]) for layer in hidden})
        return Record(old=weights), Record(own=weights.only([f"{head}.weight", f"{head}.bias"]), units=units)

    def ended_model(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        weights = dict(kept.own)
        for layer, (outputs, inputs) in kept.units.items():
            weights[f"{layer}.weight"] = now.old[f"{layer}.weight"][:outputs, :inputs].contiguous()
            weights[f"{layer}.bias"] = now.old[f"{layer}.bias"][:outputs]
        return Weights(weights)
