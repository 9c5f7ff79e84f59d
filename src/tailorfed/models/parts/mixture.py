"""Two copies of a model whose predictions are mixed, as MAPPER's are."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

_FLOOR = 1e-30  # so that a weight of 0 or 1 never leads to the logarithm of 0


class Mixture(nn.Module):
    """Mixes the predictions of a private and a shared copy. For classes it returns log probabilities, as logits."""

    lam: Tensor

    def __init__(self, module: nn.Module, has_classes: bool) -> None:
        super().__init__()
        self.own = copy.deepcopy(module)
        self.shared = module
        self.has_classes = has_classes
        self.register_buffer("lam", next(module.parameters()).new_zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        shared = self.shared(x)
        private = self.own(x)
        if not self.has_classes:
            return self.lam * private + (1 - self.lam) * shared
        private = private.log_softmax(dim=1)
        shared = shared.log_softmax(dim=1)
        larger = torch.maximum(private, shared).detach()
        return larger + (self.lam * (private - larger).exp() + (1 - self.lam) * (shared - larger).exp() + _FLOOR).log()
