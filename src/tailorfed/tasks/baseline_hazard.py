"""The layer that turns one risk score into proportional hazards."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn


class BaselineHazard(nn.Module):
    """Adds the baseline's log hazard in each interval to a row's risk score. The score's own bias is its level.

    The baseline's shape is a sum of cosines, the j-th scaled by 1 / j. So a trend over time is learned as fast as the
    level, and a prior or an early stop keeps a small client's baseline smooth.
    """

    is_part_of_head = True
    cosines: Tensor

    def __init__(self, intervals: int) -> None:
        super().__init__()
        waves = torch.arange(1, intervals)[:, None]
        middles = (torch.arange(intervals) + 0.5) / intervals
        self.register_buffer("cosines", math.sqrt(2) * (math.pi * waves * middles).cos() / waves, persistent=False)
        self.shape = nn.Parameter(torch.zeros(intervals - 1))

    def forward(self, risks: Tensor) -> Tensor:
        return risks.reshape(risks.shape[0], 1) + (self.shape[:, None] * self.cosines).sum(dim=0)
