"""A fixed affine map before a model. It is part of the model, so predictions and exports apply it."""

from __future__ import annotations

from collections import OrderedDict

import torch
from torch import Tensor, nn

from tailorfed.core.model.architecture import Architecture


class InputMap(nn.Module):
    """x -> matrix (x - centre) + offset, over all of a row's values. A diagonal matrix is held as a vector."""

    def __init__(self, width: int, diagonal: bool) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.matrix = nn.Parameter(torch.ones(width) if diagonal else torch.eye(width), requires_grad=False)
        self.offset = nn.Parameter(torch.zeros(width), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        centred = x.reshape(x.shape[0], -1) - self.centre
        mapped = centred * self.matrix if self.matrix.dim() == 1 else centred @ self.matrix.T
        return (mapped + self.offset).reshape(x.shape)


def behind_input_map(model: Architecture, diagonal: bool) -> Architecture:
    """Returns the model behind a map. The map's weights get the prefix "inputs.", and the model's get "model."."""
    inputs = InputMap(model.example[0].numel(), diagonal).to(model.example)
    module = nn.Sequential(OrderedDict(inputs=inputs, model=model.module()))
    return Architecture(module, [f"model.{layer}".rstrip(".") for layer in model.head_layers], model.example)
