"""Recording the tensor operations of one call, backward pass included, as a graph without side effects."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class UntraceableError(Exception):
    """Raised for a call that is not one fixed sequence of tensor operations. The message tells the user why."""


@dataclass(frozen=True, eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: torch.dtype
    constant: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Node:
    op: Any  # an ATen overload, or the name of an operation that a backend has put in
    args: tuple[Any, ...]  # with a Value in place of each tensor
    kwargs: dict[str, Any]
    results: tuple[Value | None, ...]

    @property
    def operands(self) -> list[Value]:
        return list(values_in([self.args, list(self.kwargs.values())]))


@dataclass
class Graph:
    inputs: list[Value]
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


def values_in(nested: Any) -> Iterator[Value]:
    if isinstance(nested, Value):
        yield nested
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from values_in(item)


def substitute(nested: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Returns a copy of nested arguments with each instance of `kind` replaced."""
    if isinstance(nested, kind):
        return replace(nested)
    if isinstance(nested, dict):
        return {name: substitute(item, kind, replace) for name, item in nested.items()}
    if isinstance(nested, list | tuple):
        items = [substitute(item, kind, replace) for item in nested]
        return items if isinstance(nested, list) else tuple(items)
    return nested


def trace(function: Callable[[list[Tensor]], Sequence[Tensor]], examples: Sequence[Tensor]) -> Graph:
    inputs = [example.detach().clone() for example in examples]
    recorder = _Recorder(inputs)
    generators = _python_generators()
    with _NoEscape(), recorder:
        outputs = function(inputs)
    if generators != _python_generators():
        raise UntraceableError("it draws random numbers with Python or NumPy")
    recorder.graph.outputs = [recorder.value_of(output) for output in outputs]
    return without_dead_nodes(recorder.graph)


def without_dead_nodes(graph: Graph) -> Graph:
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.results):
            kept.append(node)
            needed.update(node.operands)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def _python_generators() -> tuple[Any, ...]:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


class _NoEscape(TorchFunctionMode):
    """Refuses calls that take values out of PyTorch, since those would be recorded as constants."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("tolist", "numpy", "__array__", "__dlpack__"):
            raise UntraceableError("it reads a tensor's values in Python")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    """Records operations. It knows tensors by the memory that they view, so aliases need no special care."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self._views: dict[int, dict[Any, Value]] = {}
        self._alive: list[Tensor] = []  # so that no address is used twice
        self._earlier: dict[Any, tuple[Value | None, ...]] = {}
        self.graph = Graph([self._bind(tensor, _describe(tensor)) for tensor in inputs])
        self._read_only = set(self._views)

    def _bind(self, tensor: Tensor, value: Value) -> Value:
        self._alive.append(tensor)
        self._views.setdefault(_storage(tensor), {})[_view(tensor)] = value
        return value

    def value_of(self, tensor: Tensor) -> Value:
        if tensor.layout != torch.strided:
            raise UntraceableError("it uses sparse tensors")
        storage = _storage(tensor)
        views = self._views.get(storage, {})
        if _view(tensor) in views:
            return views[_view(tensor)]
        if views and storage not in self._read_only:
            raise UntraceableError("it changes part of a tensor in place")
        if any(value in self.graph.inputs for value in views.values()):
            raise UntraceableError("it views a tensor's memory directly")
        self._read_only.add(storage)
        return self._bind(tensor, Value(tuple(tensor.shape), tensor.dtype, tensor.detach().clone()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default:  # torch.tensor(...): a constant, which may be changed afterwards
            func = aten.clone.default
        _refuse_unfixed(func)
        traced_args, traced_kwargs = substitute((args, kwargs), Tensor, self.value_of)
        result = func(*args, **kwargs)
        if func in (aten.detach.default, aten.alias.default):
            return result
        results = list(result) if isinstance(result, list | tuple) else [result]
        if not all(item is None or isinstance(item, Tensor) for item in results):
            raise UntraceableError(f"{func} gives something other than tensors")
        if func is aten.native_batch_norm.default and args[5] and args[3] is not None:
            func = aten._native_batch_norm_legit_functional.default  # the other hides that it changes its statistics
            results += [self._overwritten(args[3]), self._overwritten(args[4])]
        elif func._schema.is_mutable:
            func = _out_of_place(func)
            if not func.is_view:
                self._overwritten(args[0])
        self._record(func, traced_args, traced_kwargs, results)
        return result

    def _overwritten(self, tensor: Tensor) -> Tensor:
        if _storage(tensor) in self._read_only:
            raise UntraceableError("it changes its input, or a tensor outside its state, in place")
        self._views[_storage(tensor)].clear()
        return tensor

    def _record(self, op: Any, args: Any, kwargs: Any, results: list[Tensor | None]) -> None:
        signature = (op, repr(substitute((args, kwargs), Value, id)))
        if signature not in self._earlier:
            self._earlier[signature] = tuple(None if tensor is None else _describe(tensor) for tensor in results)
            self.graph.nodes.append(Node(op, args, kwargs, self._earlier[signature]))
        for tensor, value in zip(results, self._earlier[signature], strict=True):
            # A view of a view may land on memory that has a name already; the older name is the simpler one.
            if tensor is not None and value is not None and _view(tensor) not in self._views.get(_storage(tensor), ()):
                self._bind(tensor, value)


def _refuse_unfixed(op: Any) -> None:
    name = op._schema.name.removeprefix("aten::")
    if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name:  # those take a dropout rate of 0
        raise UntraceableError(f"it draws random numbers ({name})")
    if torch.Tag.data_dependent_output in op.tags:
        raise UntraceableError("it branches on a tensor's values, or reads them in Python")
    if torch.Tag.dynamic_output_shape in op.tags and name != "index":
        raise UntraceableError(f"the shape of {name} depends on the data")
    if "rnn" in name:
        raise UntraceableError("it has a recurrent layer")
    if name.startswith("as_strided") or name in ("set_", "resize_", "cudnn_batch_norm"):
        raise UntraceableError(f"it uses {name}")


def _out_of_place(op: Any) -> Any:
    name = op._schema.name.removeprefix("aten::")
    overload = op._schema.overload_name or "default"
    plain = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
    if plain is None or not name.endswith("_") or name.startswith("_foreach"):
        raise UntraceableError(f"it uses {name}, which changes a tensor in place")
    return plain


def _describe(tensor: Tensor) -> Value:
    return Value(tuple(tensor.shape), tensor.dtype)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _view(tensor: Tensor) -> Any:
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.storage_offset(), tensor.shape, strides, tensor.dtype
