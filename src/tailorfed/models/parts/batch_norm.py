"""Finding a model's batch-norm layers, giving it some, and measuring their statistics anew."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.models.layers import output_shapes

# The norm for each kind of layer, and the axes that its output must have.
_NORM_AFTER: dict[type, tuple[type[_BatchNorm], int]] = {
    nn.Linear: (nn.BatchNorm1d, 2),
    nn.Conv1d: (nn.BatchNorm1d, 3),
    nn.Conv2d: (nn.BatchNorm2d, 4),
    nn.Conv3d: (nn.BatchNorm3d, 5),
}


def with_batch_norm(model: Architecture, method: str) -> Architecture:
    """Returns the model itself if it has batch norm. Otherwise each hidden layer gets one, in place of its bias."""
    if model.norms:
        return model
    module = model.module()
    names = _bare_layers(model)
    mend = "Use a model with hidden layers, such as mlp or cnn, or put batch norm into your own."
    if not names:
        raise InputError(f"{method} needs batch norm, and this model has none, nor a layer to add it to. {mend}")
    for name in names:
        layer: Any = module.get_submodule(name)
        layer.bias = None
        norm = _NORM_AFTER[type(layer)][0](len(layer.weight)).to(layer.weight)
        module.set_submodule(name, nn.Sequential(OrderedDict(layer=layer, norm=norm)))
    try:
        return Architecture(module, model.head_layers, model.example)
    except Exception as error:  # the user's code may reach into a layer
        raise InputError(f"{method} needs batch norm, and this model fails when it is added: {error}. {mend}") from None


def batch_norm_notes(model: Architecture) -> list[str]:
    if model.norms:
        return []
    return [
        f"The model has no batch norm, so it was added after {', '.join(_bare_layers(model))}. "
        "The baseline local has it too, and fedavg does not."
    ]


def _bare_layers(model: Architecture) -> list[str]:
    module = model.module()
    return [
        name
        for name, shapes in output_shapes(module, model.example).items()
        if (kind := type(module.get_submodule(name))) in _NORM_AFTER
        and f"{name}.weight" in model.body & model.trainable
        and [len(shape) for shape in shapes] == [_NORM_AFTER[kind][1]]
    ]


def measured_statistics(model: Architecture, weights: Weights, x: Tensor, prior_rows: float) -> Weights:
    """Returns `weights` with each batch norm's mean and variance measured on `x`, from the lowest layer up.

    The old statistics count as `prior_rows` more rows.
    """
    module = model.borrowed_module(weights)
    share = len(x) / max(len(x) + prior_rows, 1)

    def measure(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].transpose(0, 1).flatten(1)
        if norm.running_mean is not None and values.shape[1] > 1:
            gap = values.mean(dim=1) - norm.running_mean
            norm.running_var.lerp_(values.var(dim=1), share).add_(share * (1 - share) * gap.square())
            norm.running_mean.add_(share * gap)

    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.register_forward_pre_hook(measure)
    if len(x):
        with torch.no_grad():
            module(x.clone())
    return weights | Weights(module.state_dict()).only(model.norms - model.trainable)
