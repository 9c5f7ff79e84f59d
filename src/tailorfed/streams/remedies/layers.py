"""What the remedies with tasks need to know of a model's layers."""

from __future__ import annotations

from torch import Tensor, nn

from tailorfed.core.model.architecture import Architecture
from tailorfed.errors import InputError

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d)
_UNITWISE = (nn.ReLU, nn.LeakyReLU, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout, nn.Flatten, nn.Unflatten)


def body_matrices(model: Architecture) -> list[str]:
    """Returns the names of the weights that tasks divide among them. Each task has its own biases, norms and head."""
    shared = model.body & model.trainable
    return [name for name, tensor in model.initial.items() if name in shared and tensor.dim() > 1]


def layer_chain(model: Architecture, remedy: str) -> list[str]:
    """Returns the layers with weights. Raises `InputError` unless each feeds only the next, unit by unit."""
    layers = []
    for name, layer in model.module().named_modules():
        if type(layer) in _WEIGHTED and getattr(layer, "groups", 1) == 1 and layer.bias is not None:
            layers.append(name)
        elif type(layer) not in (nn.Sequential, *_UNITWISE):
            raise InputError(
                f"{remedy} needs a Sequential of dense or convolutional layers with biases, ReLU, pooling and dropout, "
                f"and this model has a {type(layer).__name__}. Use packnet or piggyback, which take any model."
            )
    if len(model.trainable) != 2 * len(layers):
        raise InputError(f"{remedy} cannot work with frozen or tied weights. Use packnet or piggyback.")
    return layers


def with_parameters(model: Architecture, added: dict[str, Tensor]) -> Architecture:
    """Returns the model with these parameters. Each belongs to the layer in its name, and is as personal as that."""
    module = model.module()
    for name, values in added.items():
        layer, _, parameter = name.rpartition(".")
        module.get_submodule(layer).register_parameter(parameter, nn.Parameter(values))
    return Architecture(module, model.head_layers, model.example)
