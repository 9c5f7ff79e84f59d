"""A plain stack of standard layers as JSON, so that a run folder can rebuild it without the user's code."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from typing import Any

from torch import nn

from tailorfed.errors import InputError

_LAYERS: dict[str, type[nn.Module]] = {
    name: getattr(nn, name)
    for family in (
        "Linear Conv1d Conv2d Conv3d Embedding Flatten Unflatten Identity",
        "BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm LayerNorm Dropout Dropout1d Dropout2d",
        "MaxPool1d MaxPool2d AvgPool1d AvgPool2d",
        "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d",
        "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Softplus Tanh Sigmoid LogSoftmax",
    )
    for name in family.split()
}


def describe_layers(module: nn.Module) -> dict[str, Any] | None:
    """Returns the module's description, or None if the module has anything that a description would lose."""
    tensors = module.state_dict(keep_vars=True)
    if len(set(map(id, tensors.values()))) < len(tensors) or not all(p.requires_grad for p in module.parameters()):
        return None
    try:
        description = _describe(module)
        return description if build_layers(description).state_dict().keys() == tensors.keys() else None
    except (AttributeError, InputError):
        return None


def _describe(module: nn.Module) -> dict[str, Any]:
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise InputError("The module has code of its own.")
    if type(module) is nn.Sequential:
        return {
            "layer": "Sequential",
            "parts": {name: _describe(part) for name, part in module._modules.items() if part is not None},
        }
    if _LAYERS.get(type(module).__name__) is not type(module):
        raise InputError("The module is not a standard layer.")
    names = [name for name in inspect.signature(type(module)).parameters if name in vars(module) or name == "bias"]
    arguments = {name: module.bias is not None if name == "bias" else getattr(module, name) for name in names}
    return {"layer": type(module).__name__, "arguments": arguments}


def build_layers(description: dict[str, Any]) -> nn.Module:
    try:
        if description["layer"] == "Sequential":
            return nn.Sequential(OrderedDict((name, build_layers(part)) for name, part in description["parts"].items()))
        arguments = description["arguments"].items()
        return _LAYERS[description["layer"]](**{k: tuple(v) if isinstance(v, list) else v for k, v in arguments})
    except (KeyError, TypeError) as error:
        raise InputError(f"The stored description of the model cannot be read: {error!r}.") from None
