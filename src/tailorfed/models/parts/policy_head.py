"""FedCP's head, which divides each feature between a personal and a global classifier."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from tailorfed.core.model.frozen import thaw


class PolicyHead(nn.Module):
    context: Tensor

    def __init__(self, head: nn.Linear, policy: bool = True) -> None:
        super().__init__()
        width = head.in_features
        self.personal = copy.deepcopy(head)
        self.shared = copy.deepcopy(head).requires_grad_(False)
        thaw(self)  # the method rewrites both heads
        self.policy = None
        if policy:
            self.policy = nn.Sequential(nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.ReLU())
        self.register_buffer("context", torch.zeros(width))

    def personal_share(self, features: Tensor) -> Tensor:
        if self.policy is None:
            return torch.full_like(features, 0.5)
        personal, shared = self.policy(features * self.context).chunk(2, dim=-1)
        return torch.sigmoid(personal - shared)  # the softmax across two values

    def parts(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what the personal and the global classifier each add to the outputs."""
        personal = self.personal_share(features) * features
        return self.personal(personal), self.shared(features - personal)

    def forward(self, features: Tensor) -> Tensor:
        personal, shared = self.parts(features)
        return personal + shared
