"""A regression model that answers in the target's own units."""

from __future__ import annotations

import torch
from torch import nn

from tailorfed.core.contract.predictor import NetworkPredictor, Predictor


def in_target_units(predictor: Predictor, mean: float, scale: float) -> nn.Module:
    """Returns the predictor as a module whose one output is in the target's units.

    The scaling goes into the head where that is the last thing a network does, so that it stays the user's own class.
    """
    module = predictor.module()
    if not isinstance(predictor, NetworkPredictor):
        return _rescaled(module, mean, scale)
    architecture = predictor.architecture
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
    return _rescaled(module, mean, scale)


def _rescaled(module: nn.Module, mean: float, scale: float) -> nn.Module:
    """Returns the module followed by a layer that brings its one output into the target's units."""
    rescale = nn.utils.skip_init(nn.Linear, 1, 1)
    with torch.no_grad():
        rescale.weight.fill_(scale)
        rescale.bias.fill_(mean)
    return nn.Sequential(module, nn.Flatten(0), nn.Unflatten(0, (-1, 1)), rescale).eval()
