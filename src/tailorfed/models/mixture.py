"""Two copies of a model whose predictions are mixed, as MAPPER's are."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

_FLOOR = 1e-30  # so that a weight of 0 or 1 never leads to the logarithm of 0


class Mixture(nn.Module):
    """For classes it gives the logarithms of the mixed probabilities, which serve as logits."""

    lam: Tensor

    def __init__(self, module: nn.Module, has_classes: bool) -> None:
        super().__init__()
        self.own = copy.deepcopy(module)
        self.shared = module
        self.has_classes = has_classes
        self.register_buffer("lam", next(module.parameters()).new_zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        shared = self.shared(x)
        own = self.own(x)
        if not self.has_classes:
            return self.lam * own + (1 - self.lam) * shared
        own = own.log_softmax(dim=1)
        shared = shared.log_softmax(dim=1)
        larger = torch.maximum(own, shared).detach()
        return larger + (self.lam * (own - larger).exp() + (1 - self.lam) * (shared - larger).exp() + _FLOOR).log()
