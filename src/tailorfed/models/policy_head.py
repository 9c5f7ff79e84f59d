"""FedCP's head, which divides each feature between a personal and a global classifier."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn


class PolicyHead(nn.Module):
    context: Tensor

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        width = head.in_features
        self.personal = copy.deepcopy(head)
        self.shared = copy.deepcopy(head).requires_grad_(False)
        self.policy = nn.Sequential(nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.ReLU())
        self.register_buffer("context", torch.zeros(width))

    def personal_share(self, features: Tensor) -> Tensor:
        personal, shared = self.policy(features * self.context).chunk(2, dim=-1)
        return torch.sigmoid(personal - shared)  # the softmax across two values

    def forward(self, features: Tensor) -> Tensor:
        personal = self.personal_share(features) * features
        return self.personal(personal) + self.shared(features - personal)
