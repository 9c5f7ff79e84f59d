"""All candidates as one architecture: a client's model is a blend with a place for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tailorfed.core.architecture import Architecture
from tailorfed.core.operations import count_operations
from tailorfed.core.weights import Weights
from tailorfed.methods.auto.candidates import Candidate, Family
from tailorfed.methods.auto.packing import Packing
from tailorfed.models.blend import Blend


def key_of(number: int) -> str:
    """A candidate's name in messages, states and the blend."""
    return f"c{number}"


class Field(Architecture):
    def __init__(self, candidates: Sequence[Candidate], has_classes: bool) -> None:
        example = candidates[0].family.model.example
        blend = Blend({key_of(at): own.family.model.module() for at, own in enumerate(candidates)}, has_classes)
        first = candidates[0].family.model
        like = next(tensor for tensor in first.initial.values() if tensor.is_floating_point())
        super().__init__(blend.to(like), [f"models.{key_of(0)}.{first.head_layers[0]}".rstrip(".")], example)
        self.candidates, self.has_classes, self.like = tuple(candidates), has_classes, like.new_zeros(())
        self.given = first  # the user's model
        self.families = tuple(dict.fromkeys(own.family for own in candidates))
        self.shared = {family: Packing(_shared(family), self.like) for family in self.families}
        self.operations = {family: _operations_per_row(family.model) for family in self.families}

    def numbers_in(self, family: Family) -> list[int]:
        return [number for number, own in enumerate(self.candidates) if own.family is family]

    def is_trained(self, family: Family) -> Tensor:
        """Which of the packed shared weights follow gradients; the others are batch norm's statistics and the like."""
        marks = Weights({n: torch.full_like(t, n in family.model.trainable) for n, t in _shared(family).items()})
        return Packing(marks, self.like).first > 0

    def module(self, weights: Mapping[str, Tensor] | None = None) -> nn.Module:
        """Without the candidates that have no share."""
        blend = super().module(weights)
        assert isinstance(blend, Blend)
        blend.drop_unused()
        return blend


def _shared(family: Family) -> Weights:
    model, method = family.model, family.method
    return model.initial.without(method.personal(model)) if method.uplink else Weights()


def _operations_per_row(model: Architecture) -> float:
    """Of a step: the backward pass takes twice the forward one."""
    return 3 * count_operations(partial(model.outputs, model.initial, model.example)) / len(model.example)
