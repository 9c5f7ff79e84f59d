"""A regression model that answers in the target's own units."""

from __future__ import annotations

import torch
from torch import nn

from tailorfed.core.architecture import Architecture
from tailorfed.core.weights import Weights


def in_target_units(architecture: Architecture, weights: Weights, mean: float, scale: float) -> nn.Module:
    """Returns the module with its outputs scaled back.

    If the head is the module's last operation, the scaling goes into its weights, so that the module keeps its class.
    """
    module = architecture.module(weights)
    example = architecture.example
    head = dict(module.named_modules()).get(architecture.head_layers[-1])
    with torch.no_grad():
        if type(head) is nn.Linear and head.bias is not None and head.out_features == 1:
            seen: list[torch.Tensor] = []
            hook = head.register_forward_hook(lambda _, __, output: seen.append(output))
            result = module(example)
            hook.remove()
            if len(seen) == 1 and result.data_ptr() == seen[0].data_ptr() and seen[0]._version == 0:
                head.weight.mul_(scale)
                head.bias.mul_(scale).add_(mean)
                return module
        rescale = nn.utils.skip_init(nn.Linear, 1, 1)
        rescale.weight.fill_(scale)
        rescale.bias.fill_(mean)
        return nn.Sequential(module, nn.Flatten(0), nn.Unflatten(0, (-1, 1)), rescale).eval()
