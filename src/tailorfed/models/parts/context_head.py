"""A head that also reads a vector which tells who the client is."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class ContextHead(nn.Module):
    """Adds to a head a hidden layer that reads the context. Without it, a context could only shift each output."""

    def __init__(self, head: nn.Linear, width: int, hidden: int) -> None:
        super().__init__()
        self.plain = head
        self.context = nn.Parameter(torch.zeros(width))
        # One layer on the features joined to the context, in two parts, so that each is scaled by its own width.
        self.from_features = nn.Linear(head.in_features, hidden)
        self.from_context = nn.Linear(width, hidden, bias=False)
        self.output = nn.Linear(hidden, head.out_features, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.from_features(features) + self.from_context(self.context.unsqueeze(0))
        return self.plain(features) + self.output(hidden.relu())
