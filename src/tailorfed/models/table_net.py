"""A network for tables, whose inputs can bend as a tree's splits do."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_KNOT_SPREAD = 1.2  # of the normal distribution at whose quantiles the knots lie; inputs are standardized
_PIECE_HEIGHT = 0.6
_GAIN = 1.5  # over PyTorch's initialization, which is timid for ReLU


class PiecewiseLinear(nn.Module):
    """Encodes each input as itself and its progress from each knot to the next. An input of 0 gives zeros.

    This is the piecewise linear encoding of Gorishniy et al., arXiv:2203.05556. The knots are fixed, not the data's
    quantiles, so nothing need be sent to agree on them.
    """

    starts: Tensor
    slopes: Tensor
    at_zero: Tensor

    def __init__(self, pieces: int) -> None:
        super().__init__()
        knots = _KNOT_SPREAD * torch.special.ndtri((torch.arange(pieces + 1) + 0.5) / (pieces + 1))[:, None]
        starts = knots[:-1].clone()
        slopes = 1 / knots.diff(dim=0)
        for name, tensor in {"starts": starts, "slopes": slopes, "at_zero": (-starts * slopes).clamp(0, 1)}.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        climbed = ((x.unsqueeze(1) - self.starts) * self.slopes).clamp(0, 1) - self.at_zero
        return torch.cat([x, _PIECE_HEIGHT * climbed.flatten(1)], dim=1)


def table_net(inputs: int, outputs: int, widths: Sequence[int], pieces: int = 0, dropout: float = 0) -> nn.Module:
    """Returns a network whose head starts at 0. With no widths it is linear, or additive if it has an encoding."""
    net = nn.Sequential()
    sizes = [inputs * (pieces + 1), *widths]
    net.add_module("flatten", nn.Flatten())
    if pieces:
        net.add_module("ramps", PiecewiseLinear(pieces))
    for number, (before, width) in enumerate(itertools.pairwise(sizes), start=1):
        dense = nn.Linear(before, width)
        dense.weight.data *= _GAIN
        net.add_module(f"dense{number}", dense)
        net.add_module(f"relu{number}", nn.ReLU())
        if dropout:
            net.add_module(f"dropout{number}", nn.Dropout(dropout))
    head = nn.Linear(sizes[-1], outputs)
    for tensor in head.parameters():
        nn.init.zeros_(tensor)
    net.add_module("head", head)
    return net
