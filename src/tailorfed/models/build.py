"""From what the user names as a model to a checked architecture."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from tailorfed.core.architecture import Architecture
from tailorfed.core.importing import import_named
from tailorfed.core.keys import derive_key, seeded_torch
from tailorfed.errors import InputError, did_you_mean
from tailorfed.models import builtin

ModelSpec: TypeAlias = str | nn.Module | Callable[..., nn.Module]
MOST_BUILTIN_WEIGHTS = 500_000_000
_NAMES = ("linear", "mlp", "cnn")


def build_architecture(
    spec: ModelSpec,
    example: Tensor,
    outputs: int,
    *,
    seed: int,
    head: Sequence[str] = (),
    dtype: torch.dtype = torch.float32,
) -> Architecture:
    """`example` is a few input rows, on the device to train on. A module that the user gave is never changed."""
    with seeded_torch(derive_key(seed, "model")):
        module = _make_module(spec, tuple(example.shape[1:]), outputs).to(example.device, dtype)
        last_layer = _probe(module, example, outputs)
    layers = dict(module.named_modules())
    for name in head:
        if name not in layers:
            known = [known for known, layer in layers.items() if known and list(layer.parameters())]
            raise InputError(f"The model has no layer {name!r} to be its head. {did_you_mean(name, known)}")
        if not list(layers[name].parameters()):
            raise InputError(f"The layer {name!r} has no weights, so it cannot be the head. Name one that has.")
    try:
        return Architecture(module, head or [last_layer], example)
    except Exception as error:
        raise InputError(f"The model fails in training mode: {type(error).__name__}: {error}") from error


def is_builtin(spec: str) -> bool:
    name, _, rest = spec.partition(":")
    return name in _NAMES and not rest.isidentifier()


def _make_module(spec: ModelSpec, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    if isinstance(spec, str):
        if is_builtin(spec):
            return _make_builtin(spec, input_shape, outputs)
        if not spec.rpartition(":")[2].isidentifier() or ":" not in spec:
            hint = did_you_mean(spec.partition(":")[0], _NAMES)
            raise InputError(f"There is no model {spec!r}. {hint} Name your own as module:factory.")
        spec = import_named(spec)
    if isinstance(spec, nn.Module):
        return copy.deepcopy(spec)
    if not callable(spec):
        raise InputError(f"A model is a name, a torch.nn.Module or a function that makes one, not {spec!r}.")
    module = _call_factory(spec, input_shape, outputs)
    if not isinstance(module, nn.Module):
        raise InputError(f"The model's factory returned a {type(module).__name__}. It must return a torch.nn.Module.")
    return copy.deepcopy(module)


def _make_builtin(spec: str, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    name, colon, rest = spec.partition(":")
    if colon and (name != "mlp" or not all(part.strip().isdecimal() and int(part) for part in rest.split(","))):
        raise InputError(f"The model {spec!r} cannot be read. Only mlp takes widths, each above 0, as in mlp:400,100.")
    widths = [int(part) for part in rest.split(",")] if colon else builtin.DEFAULT_WIDTHS if name == "mlp" else ()

    def make() -> nn.Module:
        return builtin.cnn(input_shape, outputs) if name == "cnn" else builtin.mlp(input_shape, outputs, widths)

    sizes = [math.prod(input_shape), *widths, outputs]
    weights = sum(map(math.prod, zip(sizes, sizes[1:], strict=False)))  # noqa: RUF007
    if name == "cnn":
        weights = math.prod(input_shape[-2:]) // 16 * 64 * 512
    if weights > MOST_BUILTIN_WEIGHTS:
        raise InputError(
            f"The model {spec!r} would have about {weights:,} weights; the limit is {MOST_BUILTIN_WEIGHTS:,}. "
            f"Choose narrower layers or smaller inputs."
        )
    return make()


def _call_factory(factory: Callable[..., Any], input_shape: tuple[int, ...], outputs: int) -> Any:
    """A factory gets what it asks for by name; two required arguments of other names are the shape and the outputs."""
    offered = {"input_shape": input_shape, "inputs": math.prod(input_shape), "outputs": outputs}
    try:
        wanted = inspect.signature(factory).parameters
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        required = [name for name, p in wanted.items() if p.default is p.empty and p.kind not in variadic]
        if len(required) == 2 and not offered.keys() >= set(required):
            return factory(offered.get(required[0], input_shape), outputs)
        return factory(**{name: value for name, value in offered.items() if name in wanted})
    except Exception as error:
        raise InputError(
            f"The model's factory failed: {type(error).__name__}: {error}. It may take no arguments, or any of "
            f"input_shape (here {input_shape}), inputs ({offered['inputs']}) and outputs ({outputs}), by those names."
        ) from error


def _probe(module: nn.Module, example: Tensor, outputs: int) -> str:
    """Check the module on a few rows, which also sizes lazy layers. Returns the last layer with weights to run."""
    ran: list[str] = []

    def note(name: str) -> Callable[..., None]:
        return lambda *_: ran.append(name)

    hooks = [
        layer.register_forward_pre_hook(note(name))
        for name, layer in module.named_modules()
        if list(layer.parameters(recurse=False)) or hasattr(layer, "parametrizations")
        if ".parametrizations" not in f".{name}"
    ]
    try:
        with torch.no_grad():
            result = module.eval()(example)
    except Exception as error:
        raise InputError(
            f"The model cannot take this data, whose rows have the shape {list(example.shape[1:])}: "
            f"{type(error).__name__}: {error}. A factory with the argument `inputs` or `input_shape` is told the size."
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    if not isinstance(result, Tensor):
        raise InputError(f"The model returns a {type(result).__name__}. It must return one tensor, [rows, {outputs}].")
    rows = len(example)
    if result.shape != (rows, outputs) and not (outputs == 1 and result.shape == (rows,)):
        wanted = "one number" if outputs == 1 else f"one logit for each of the {outputs} classes"
        raise InputError(f"The model gives {list(result.shape[1:])} values a row, but the task needs {wanted}.")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("The model has no parameters to train. Set requires_grad on some.")
    if outputs > 1 and (result >= 0).all() and torch.allclose(result.sum(1), result.new_ones(rows), atol=1e-5):
        raise InputError("The model returns probabilities, but training needs logits. Remove its last softmax.")
    return ran[-1] if ran else ""
