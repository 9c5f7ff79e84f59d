"""A model's layers from the inputs up, for methods that treat the low and the high ones differently."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from tailorfed.core.model.architecture import Architecture
from tailorfed.errors import InputError

_found: weakref.WeakKeyDictionary[Architecture, dict[str, frozenset[str]]] = weakref.WeakKeyDictionary()


def layers_of(model: Architecture) -> dict[str, frozenset[str]]:
    """Returns the names of each layer's weights, in the order in which the layers run. The head is the last layer.

    A layer has a weight matrix or a kernel. What has none, such as batch norm, counts with the layer before it.
    """
    if model not in _found:
        called = list(output_shapes(model.module(), model.example))
        by_owner: dict[str, list[str]] = {}
        for name in model.initial.only(model.body):
            by_owner.setdefault(name.rpartition(".")[0], []).append(name)
        layers: dict[str, frozenset[str]] = {}
        has_matrix = False
        for owner in sorted(by_owner, key=lambda owner: _place(owner, called)):
            is_layer = any(model.initial[name].dim() > 1 for name in by_owner[owner])
            if layers and not (is_layer and has_matrix):
                layers[next(reversed(layers))] |= frozenset(by_owner[owner])
            else:
                layers[owner or by_owner[owner][0]] = frozenset(by_owner[owner])
            has_matrix |= is_layer
        _found[model] = layers | {model.head_layers[0]: model.head}
    return _found[model]


def weights_in(layers: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*layers)


def output_shapes(module: nn.Module, example: Tensor) -> dict[str, list[torch.Size]]:
    """Returns the shape of each submodule's result at each of its calls, in the order of their first calls."""
    shapes: dict[str, list[torch.Size]] = {}

    def watch(name: str, layer: nn.Module) -> list[torch.utils.hooks.RemovableHandle]:
        def enter(*_: object) -> None:
            shapes.setdefault(name, [])

        def leave(_: nn.Module, __: object, output: object) -> None:
            shapes[name] += [output.shape] if isinstance(output, Tensor) else []

        return [layer.register_forward_pre_hook(enter), layer.register_forward_hook(leave)]

    hooks = [hook for name, layer in module.named_modules() for hook in watch(name, layer)]
    with torch.no_grad():
        module(example.clone())
    for hook in hooks:
        hook.remove()
    return shapes


def _place(owner: str, called: list[str]) -> int:
    """Returns when a module runs. One that is never called, as the projection in attention, runs with its parent."""
    while owner not in called:
        owner = owner.rpartition(".")[0]
    return called.index(owner)


def with_last_layer(module: nn.Module, head: Sequence[str], layer: nn.Module) -> tuple[nn.Module, list[str]]:
    """Returns the module followed by a task's last layer, and the names that its head then has."""
    if type(module) is nn.Sequential and not module._forward_hooks and not hasattr(module, "last"):
        module.add_module("last", layer)
        return module, list(head)
    return nn.Sequential(OrderedDict(model=module, last=layer)), [f"model.{name}".rstrip(".") for name in head]


def with_new_head(model: Architecture, make_head: Callable[[nn.Linear], nn.Module], method: str) -> Architecture:
    """Returns the model with its head, which must be one linear layer, replaced by what `make_head` builds from it."""
    module = model.module()
    layer = model.head_layers[0]
    head = dict(module.named_modules()).get(layer)
    if len(model.head_layers) > 1 or type(head) is not nn.Linear:
        raise InputError(f"{method} needs one linear layer as the head, and {layer!r} is not. Name one with --head.")
    new_head = make_head(head).to(head.weight)
    if layer:
        module.set_submodule(layer, new_head)
    return Architecture(module if layer else new_head, [layer], model.example)
