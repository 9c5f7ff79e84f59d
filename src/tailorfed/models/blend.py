"""Several models whose predictions are averaged."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_FLOOR = 1e-12  # of a probability, so that its logarithm is finite


def predictions(outputs: Tensor, has_classes: bool) -> Tensor:
    """What is averaged: probabilities, or the target."""
    return outputs.softmax(dim=-1) if has_classes else outputs


def blended(each: Tensor, shares: Tensor, sharpness: Tensor | float, has_classes: bool) -> Tensor:
    """From `predictions` [rows, models, outputs] to logits, or the target."""
    mean = (each * shares.unsqueeze(-1)).sum(dim=1)
    return sharpness * (mean + _FLOOR).log() if has_classes else mean


class Blend(nn.Module):
    shares: Tensor
    sharpness: Tensor  # the inverse of the temperature that calibrates it

    def __init__(self, models: Mapping[str, nn.Module], has_classes: bool) -> None:
        super().__init__()
        self.models, self.has_classes = nn.ModuleDict(models), has_classes
        self.register_buffer("shares", torch.full((len(models),), 1 / len(models)))
        self.register_buffer("sharpness", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        # A copy for each, since a model may change its input in place.
        each = [model(x.clone()).reshape(x.shape[0], 1, -1) for model in self.models.values()]
        return blended(
            predictions(torch.cat(each, dim=1), self.has_classes), self.shares, self.sharpness, self.has_classes
        )

    def drop_unused(self) -> None:
        for name, share in zip(list(self.models), self.shares.tolist(), strict=True):
            if not share:
                del self.models[name]
        self.shares = self.shares[self.shares > 0]
