"""Remedies that give each task weights of its own.

When a task ends, every client locks its model, and the method starts afresh. What the method then trains is a change,
`trained - initial`, and a remedy's `view` says how that change and the locked weights make the model. Since the locked
ones are no parameters, no penalty, decay, momentum or average can move them.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tailorfed.core.architecture import Architecture
from tailorfed.core.context import ClientContext
from tailorfed.core.record import Record
from tailorfed.core.settings import setting
from tailorfed.core.weights import Weights
from tailorfed.errors import InputError
from tailorfed.streams.remedies.remedy import Remedy

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d)
_UNITWISE = (nn.ReLU, nn.LeakyReLU, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout, nn.Flatten, nn.Unflatten)


@dataclass(frozen=True)
class TaskRemedy(Remedy):
    """Its state is `now`, which steps are given, and in `ended` what each earlier task keeps."""

    in_steps = needs_changes = True

    tasks: int = setting(8, "the most tasks; the last one then goes on", ge=2, le=64)

    def extended(self, model: Architecture) -> Architecture:
        """With the further parameters that the remedy trains. Raises `InputError` if the model cannot serve."""
        if not matrices(model):
            raise InputError(f"{self.name} needs a model with hidden layers. Use --model mlp, or --remedy replay.")
        return model

    def start(self, c: ClientContext) -> Record:
        return Record(now=self.first(c.model), ended=Record())

    def first(self, model: Architecture) -> Record:
        return Record(base=model.initial)

    def view(self, now: Record, change: Weights, model: Architecture, key: Tensor | None) -> Weights:
        """The trainable weights of the user's `model`. `key` is a training batch's."""
        return change + now.base

    def locked(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        """`now` for the next task, and what this one keeps. `weights` are the viewed model."""
        raise NotImplementedError

    def earlier(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        """An ended task's model."""
        return self.view(now, change, model, None) | kept.own

    def given(self, state: Record, c: ClientContext) -> Record:
        return state.now


@dataclass(frozen=True)
class TaskContext(TaskRemedy):
    """One head for each task, on a body that all tasks go on training."""

    name = "context"

    def locked(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        return Record(base=weights | model.initial.only(model.head)), Record(own=weights.only(model.head))


def matrices(model: Architecture) -> list[str]:
    """The body's weights that tasks share out. Biases, norms and the head are each task's own."""
    return [name for name, own in model.initial.items() if name in model.body & model.trainable and own.dim() > 1]


def chain(model: Architecture, remedy: str) -> list[str]:
    """The layers with weights, in a model where each feeds only the next, unit by unit."""
    module = model.module()
    layers = []
    for name, layer in module.named_modules():
        if type(layer) in _WEIGHTED and getattr(layer, "groups", 1) == 1 and layer.bias is not None:
            layers.append(name)
        elif type(layer) not in (nn.Sequential, *_UNITWISE):
            raise InputError(
                f"{remedy} needs a Sequential of dense or convolutional layers with biases, ReLU, pooling and dropout, "
                f"and this model has a {type(layer).__name__}. Use packnet or piggyback, which take any model."
            )
    if len(model.trainable) != 2 * len(layers):
        raise InputError(f"{remedy} cannot work with frozen or tied weights. Use packnet or piggyback.")
    return layers


def with_parameters(model: Architecture, added: dict[str, Tensor]) -> Architecture:
    """Each belongs to the layer in its name, and so is as personal as that."""
    module = model.module()
    for name, values in added.items():
        layer, _, own = name.rpartition(".")
        module.get_submodule(layer).register_parameter(own, nn.Parameter(values))
    return Architecture(module, model.head_layers, model.example)


def passed_through(value: Tensor, surrogate: Tensor) -> Tensor:
    """`value`, with the gradient of `surrogate`."""
    return value.detach() + (surrogate - surrogate.detach())


def ones_like(weights: Weights) -> Weights:
    return weights.map(torch.ones_like)
