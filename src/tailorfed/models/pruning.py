"""Which weights to prune, and the smaller module that is left when whole units go."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.keys import seeded_torch
from tailorfed.core.tensors.precision import exact_arithmetic
from tailorfed.core.tensors.weights import Weights

_MIXING = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class Units:
    """A layer's units or channels, which reach nothing but one later layer, so that any of them can be removed."""

    layer: str
    norms: tuple[str, ...]  # batch norm on the way
    reader: str
    count: int


def weight_mask(params: Weights, share: float) -> Weights:
    """Returns a mask with 0 for this share of the smallest entries in each matrix or kernel, and 1 elsewhere."""
    return params.map(lambda p: _largest(p.abs().flatten(), share).view(p.shape) if p.dim() > 1 else torch.ones_like(p))


def unit_mask(params: Weights, layers: tuple[Units, ...], share: float) -> Weights:
    """Returns a mask with 0 for the weights into and out of each layer's weakest units, those of least |in| |out|."""
    mask = dict(params.map(torch.ones_like).items())
    for units in layers:
        into = f"{units.layer}.weight"
        out = f"{units.reader}.weight"
        by_unit = params[out].reshape(len(params[out]), units.count, -1)
        kept = _largest(params[into].flatten(1).square().sum(1) * by_unit.square().sum((0, 2)), share)
        for name in mask.keys() & {into, f"{units.layer}.bias"}:
            mask[name] = mask[name] * kept.view(-1, *[1] * (mask[name].dim() - 1))
        mask[out] = (mask[out].reshape(by_unit.shape) * kept.view(1, -1, 1)).reshape(mask[out].shape)
    return Weights(mask)


def _largest(sizes: Tensor, share: float) -> Tensor:
    dropped = min(round(share * len(sizes)), len(sizes) - 1)
    return (sizes.argsort(stable=True).argsort() >= dropped).to(sizes.dtype)


@functools.lru_cache(maxsize=8)
def removable_units(model: Architecture) -> tuple[Units, ...]:
    found = _find_units(model.module(), model.example)
    return tuple(units for units in found if {f"{units.layer}.weight", f"{units.reader}.weight"} <= model.trainable)


def without_pruned_units(module: nn.Module, example: Tensor) -> nn.Module:
    """Returns the module without the units whose weights in and out are all 0. Its outputs stay the same."""
    if all(layer.weight.flatten(1).any(1).all() for layer in module.modules() if isinstance(layer, _MIXING)):
        return module
    kept = {}
    for units in _find_units(module, example):
        layer, reader = (module.get_submodule(name) for name in (units.layer, units.reader))
        into = [tensor.reshape(units.count, -1) for tensor in layer.parameters()]
        alive = torch.cat(into, dim=1).any(1) | _by_unit(reader, units).any(2).any(0)
        if alive.any():
            kept[units] = alive
    return _shrunk(module, kept) if _changes_nothing(module, kept, example) else module


def _find_units(module: nn.Module, example: Tensor) -> list[Units]:
    """Finds the removable units. Each pair of consecutive layers is tested by removing some and comparing outputs."""
    module = copy.deepcopy(module)
    order = []
    owners = Counter(id(tensor) for _, tensor in module.named_parameters(remove_duplicate=False))
    hooks = [
        layer.register_forward_hook(lambda *_, name=name: order.append(name))
        for name, layer in module.named_modules()
        if type(layer) in (*_MIXING, *_NORMS)
    ]
    _outputs(module, example)
    for hook in hooks:
        hook.remove()
    with seeded_torch(0), torch.no_grad():  # zeros, as after pruning, would let any candidate pass
        for tensor in module.parameters():
            tensor.normal_(std=tensor[0].numel() ** -0.5) if tensor.dim() > 1 else tensor.uniform_(0.1, 0.5)
        for norm in (layer for layer in module.modules() if isinstance(layer, _NORMS)):
            norm.reset_running_stats()
    layers: dict[str, Any] = {name: module.get_submodule(name) for name in order}
    mixing = [at for at, name in enumerate(order) if type(layers[name]) in _MIXING]
    found = []
    for start, end in itertools.pairwise(mixing):
        names = order[start : end + 1]
        count = len(layers[order[start]].weight)
        units = Units(names[0], tuple(names[1:-1]), names[-1], count)
        is_plain = all(order.count(name) == 1 and getattr(layers[name], "groups", 1) == 1 for name in names)
        is_untied = all(owners[id(tensor)] == 1 for name in names for tensor in layers[name].parameters())
        if is_plain and is_untied and count > 1 and _can_go(module, units, example):
            found.append(units)
    return found


def _can_go(module: nn.Module, units: Units, example: Tensor) -> bool:
    kept = torch.arange(units.count, device=example.device) % 2 == 1
    masked = copy.deepcopy(module)
    reader: Any = masked.get_submodule(units.reader)
    if reader.weight.shape[1] % units.count:
        return False
    _replace(reader, "weight", (_by_unit(reader, units) * kept[:, None]).reshape(reader.weight.shape))
    return _changes_nothing(masked, {units: kept}, example)


def _changes_nothing(module: nn.Module, kept: Mapping[Units, Tensor], example: Tensor) -> bool:
    try:
        wanted = _outputs(module, example)
        got = _outputs(_shrunk(module, kept), example)
        return wanted.shape == got.shape and torch.allclose(wanted, got, rtol=0, atol=1e-4 * float(wanted.abs().max()))
    except Exception:  # the user's code, with a width that it does not expect
        return False


def _outputs(module: nn.Module, example: Tensor) -> Tensor:
    with torch.no_grad(), exact_arithmetic(example.device):
        return module(example.clone())


def _by_unit(reader: Any, units: Units) -> Tensor:
    """Returns the layer's weight as [outputs, units, the rest]. After a flatten, each channel has several columns."""
    return reader.weight.detach().reshape(len(reader.weight), units.count, -1)


def _shrunk(module: nn.Module, kept: Mapping[Units, Tensor]) -> nn.Module:
    module = copy.deepcopy(module)
    for units, mine in kept.items():
        for name in (units.layer, *units.norms):
            layer = module.get_submodule(name)
            for key, tensor in layer.state_dict().items():
                if tensor.dim():
                    _replace(layer, key, tensor[mine.repeat_interleave(len(tensor) // units.count)])
        reader: Any = module.get_submodule(units.reader)
        shape = reader.weight.shape
        _replace(reader, "weight", _by_unit(reader, units)[:, mine].reshape(shape[0], -1, *shape[2:]))
    return module


def _replace(layer: Any, key: str, tensor: Tensor) -> None:
    old = getattr(layer, key)
    setattr(layer, key, nn.Parameter(tensor, old.requires_grad) if isinstance(old, nn.Parameter) else tensor)
    if isinstance(layer, _NORMS):
        layer.num_features = len(tensor)
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    else:
        layer.out_channels, layer.in_channels = layer.weight.shape[:2]
