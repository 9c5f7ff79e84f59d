"""A module as a pure function of its weights."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from tailorfed.core.keys import KeyedDropout, seeded_torch
from tailorfed.core.weights import Weights
from tailorfed.errors import InputError


class Pass(NamedTuple):
    """The result of one forward pass."""

    outputs: Tensor  # [rows, outputs]: logits, or the standardized target
    features: Tensor  # what the head was given
    params: Weights  # the parameters that were used; a penalty built from them has a gradient
    buffers: Weights  # as the pass left them


class _ModuleState:
    """What belongs to a module, which several architectures may share."""

    def __init__(self, features: Tensor) -> None:
        self.features = features  # what the head was last given
        self.mode: tuple[bool, bool, Collection[str]] | None = None

    def keep_features(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs:
            self.features = inputs[0]


class Architecture:
    """The shape of a model: its initial weights, which of them are the head, and how to run it on any others.

    Not safe to call from two threads at once.
    """

    resizable: frozenset[str] = frozenset()  # tensors whose shape follows the client, such as the nodes of its trees
    reads_table: bool = False  # whether its inputs are columns, scaled by all clients together

    def __init__(self, module: nn.Module, head_layers: Sequence[str], example: Tensor, name: str = "") -> None:
        self.name = name  # as the user gave it, if by name
        self.head_layers = tuple(head_layers)
        self.example = example  # a few made-up input rows
        self._template = module
        self._module = copy.deepcopy(module)
        self._slots: list[tuple[dict[str, Any], str, str]] = []
        self.initial, self.trainable, self._changing, self.head = self._index_tensors()
        self.body = frozenset(self.initial) - self.head
        self._norms = {
            layer: frozenset(name for holder, _, name in self._slots if _belongs(holder, layer))
            for layer in self._module.modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        }
        self.norms = frozenset(name for names in self._norms.values() for name in names)  # batch norm's weights
        self._fixed: Collection[str] = ()
        self._state = _ModuleState(example)
        self.masks = Weights()
        self._earlier_dropouts = 0
        if self.head_layers[0] not in self.initial:  # a bare parameter has no input to show
            self._module.get_submodule(self.head_layers[0]).register_forward_pre_hook(self._state.keep_features)
        probe = KeyedDropout(torch.zeros((), dtype=torch.int64, device=example.device))
        with seeded_torch(0), torch.no_grad(), probe:
            params = self.initial.only(self.trainable)
            buffers = self.initial.without(self.trainable)
            tried = self.run(params, buffers, example, train=True)
        self._has_dropout = probe.draws > 0  # watching for it costs time, so other models are spared
        for name, before in module.named_buffers():
            if name not in self.initial and not before.is_meta and not before.equal(self._module.get_buffer(name)):
                raise InputError(f"The model changes its buffer {name!r}, which is not saved. Make it persistent.")
        self._set_masks_apart(tried.buffers)

    def _set_masks_apart(self, after_training: Weights) -> None:
        """A mask of 0 and -inf is a constant of the model. Among the weights it would spoil every mean and distance."""
        self.names = tuple(self.initial)  # masks included
        masks = [name for name, tensor in after_training.items() if _is_mask(tensor)]
        self.masks = self.initial.only([name for name in masks if after_training[name].equal(self.initial[name])])
        self.initial = self.initial.without(self.masks)
        self._changing = self._changing.difference(self.masks)
        self.head = self.head.difference(self.masks)
        self.body = self.body.difference(self.masks)

    def _index_tensors(self) -> tuple[Weights, frozenset[str], frozenset[str], frozenset[str]]:
        stored = self._module.state_dict(keep_vars=True)
        first_name: dict[int, str] = {}  # tied weights have several names and one value
        initial = {}
        trainable = set()
        changing = set()
        head = set()
        for path, layer in self._module.named_modules(remove_duplicate=False):
            if getattr(layer, "inplace", False) is True:
                layer.inplace = False  # same result, and the step can be traced
            in_head = any(name in ("", path) or path.startswith(name + ".") for name in self.head_layers)
            holders: tuple[dict[str, Any], ...] = (layer._parameters, layer._buffers)
            for holder in holders:
                for key, tensor in holder.items():
                    full_name = f"{path}.{key}".lstrip(".")
                    if tensor is None or full_name not in stored:
                        continue
                    name = first_name.setdefault(id(tensor), full_name)
                    initial[name] = tensor.detach().clone()
                    self._slots.append((holder, key, name))
                    if holder is layer._buffers:
                        changing.add(name)
                    elif tensor.requires_grad:
                        trainable.add(name)
                    if in_head or full_name in self.head_layers:
                        head.add(name)
        return Weights(initial), frozenset(trainable), frozenset(changing), frozenset(head)

    def with_own_weights(self) -> Self:
        """The same model with a copy of the initial weights, so that changing them in place affects nobody else."""
        model = copy.copy(self)
        model.initial = self.initial.map(torch.clone)
        return model

    def run(self, params: Weights, buffers: Weights, x: Tensor, *, train: bool, key: Tensor | None = None) -> Pass:
        self._set_mode(train, single_row=train and bool(self._norms) and x.shape[0] == 1)
        for holder, attribute, name in self._slots:
            tensor = params[name] if name in params else buffers[name] if name in buffers else self.masks[name]
            holder[attribute] = tensor.clone() if train and name in self._changing else tensor
        dropout = KeyedDropout(key, self._earlier_dropouts) if train and key is not None and self._has_dropout else None
        with dropout or nullcontext():
            outputs = self._module(x)
        if not isinstance(outputs, Tensor):
            raise InputError(
                f"In {'training' if train else 'evaluation'} mode the model returns a {type(outputs).__name__}. It "
                "must return one tensor in both modes. Turn its further outputs off (as with aux_logits=False), or "
                "wrap it in a module that returns only the first."
            )
        if train and self._changing:
            buffers |= {name: holder[slot].detach() for holder, slot, name in self._slots if name in self._changing}
        outputs = outputs if outputs.dim() == 2 else outputs.reshape(x.shape[0], -1)
        return Pass(outputs, self._state.features, params, buffers)

    def _set_mode(self, train: bool, single_row: bool) -> None:
        if self._state.mode != (train, single_row, self._fixed):
            self._state.mode = (train, single_row, self._fixed)
            self._module.train(train)
            for layer, names in self._norms.items():
                # One row has no variance, so it is normalized by the running statistics.
                if single_row or not names.isdisjoint(self._fixed):
                    layer.eval()

    @contextmanager
    def fixed_statistics(self, names: Collection[str]) -> Iterator[None]:
        """Meanwhile, batch norm with weights of these names uses its running statistics, even in training."""
        before = self._fixed
        self._fixed = names
        try:
            yield
        finally:
            self._fixed = before

    def outputs(self, weights: Weights, x: Tensor) -> Tensor:
        """Predictions for any number of rows, in evaluation mode."""
        rows = 4096 if x.dim() <= 2 else 256
        with torch.no_grad():
            if x.shape[0] <= rows:
                return self.run(weights, weights, x, train=False).outputs
            return torch.cat([self.run(weights, weights, part, train=False).outputs for part in x.split(rows)])

    def features(self, weights: Weights, x: Tensor) -> Tensor:
        """What the head is given, for any number of rows, in evaluation mode."""
        with torch.no_grad():
            parts = x.split(4096 if x.dim() <= 2 else 256)
            return torch.cat([self.run(weights, weights, part, train=False).features for part in parts])

    def part(
        self, names: frozenset[str], forward: Callable[[nn.Module, Tensor], Tensor], earlier_dropouts: int = 0
    ) -> Architecture:
        """Some layers as a model of their own: `forward` runs them, and reads only the weights of these names."""
        part = Architecture(self._template, self.head_layers, self.example)
        part.initial = part.initial.only(names)
        part.trainable = part.trainable & names
        part.head = part.head & names
        part.body = part.body & names
        part._slots = [slot for slot in part._slots if slot[2] in names]
        part._module.forward = partial(forward, part._module)
        part._earlier_dropouts = earlier_dropouts  # so that its masks are those that the whole model would draw
        return part

    def module(self, weights: Mapping[str, Tensor] | None = None) -> nn.Module:
        """An ordinary module of its own with these weights, in evaluation mode."""
        module = copy.deepcopy(self._template)
        tensors = module.state_dict(keep_vars=True)
        with torch.no_grad():
            for name, tensor in (weights or {}).items():
                if name in self.resizable:
                    tensors[name].data = tensor.to(tensors[name]).clone()
                else:
                    tensors[name].copy_(tensor)
        return module.eval()


def _is_mask(tensor: Tensor) -> bool:
    """Whether it has infinities, or only zeros and one value that stands for minus infinity, such as -1e9."""
    if not tensor.is_floating_point() or tensor.is_meta or not tensor.numel():
        return False
    lowest = tensor.min()
    return bool(tensor.isinf().any() or (lowest <= -1e8 and ((tensor == 0) | (tensor == lowest)).all()))


def _belongs(holder: dict[str, Any], layer: nn.Module) -> bool:
    return holder is layer._parameters or holder is layer._buffers
