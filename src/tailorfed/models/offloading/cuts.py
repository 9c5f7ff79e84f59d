"""Where a model can be cut in two, so that a device runs the first layers and an edge the rest."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, fx, nn

from tailorfed.core.model.architecture import Architecture
from tailorfed.errors import InputError
from tailorfed.models.offloading.graph import ForwardGraph


@dataclass(frozen=True)
class Cut:
    layer: str  # the last that the device runs
    device_weights: frozenset[str]
    edge_weights: frozenset[str]
    width: int  # values that cross for each row
    device_share: float  # of the model's arithmetic
    device_values: int  # that the device's layers make for each row
    _graph: ForwardGraph = field(repr=False)
    _result: fx.Node = field(repr=False)
    _shape: tuple[int, ...] = field(repr=False)
    _sizes: dict[fx.Node, Callable[[int], Any]] = field(repr=False)  # read before the cut and used after; by the rows
    _dropouts: int = field(repr=False)

    def device_side(self, model: Architecture) -> Architecture:
        """Runs the device's layers, from rows to activations of [rows, width]."""
        graph = self._graph
        operations = graph.operations[: graph.operations.index(self._result) + 1]
        return model.part(
            self.device_weights, lambda module, x: graph.run(module, operations, {graph.input: x})[self._result]
        )

    def edge_side(self, model: Architecture) -> Architecture:
        """Runs the edge's layers, from activations to outputs."""
        graph = self._graph
        operations = graph.operations[graph.operations.index(self._result) + 1 :]

        def forward(module: nn.Module, activations: Tensor) -> Tensor:
            rows = len(activations)
            values = {node: size(rows) for node, size in self._sizes.items()}
            values[self._result] = activations.reshape(rows, *self._shape).clone()  # a layer may work in place
            return graph.run(module, operations, values)[graph.output]

        return model.part(self.edge_weights, forward, self._dropouts)


@dataclass(frozen=True)
class Cuts:
    possible: dict[str, Cut]  # in the order in which the layers run
    refused: dict[str, str]  # why not, by layer
    multiplications: float  # in a forward pass, for each row
    values: int = 0  # that all layers make for each row
    obstacle: str | None = None  # why no cut is possible

    def after(self, layer: str) -> Cut:
        if layer in self.possible:
            return self.possible[layer]
        reason = self.obstacle or self.refused.get(layer, "it runs no layer of that name")
        mend = f"It can be cut after {', '.join(self.possible)}." if self.possible else "No cut would do."
        raise InputError(f"The model cannot be cut after {layer!r}: {reason}. {mend}")


_found: weakref.WeakKeyDictionary[Architecture, Cuts] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def find_cuts(model: Architecture) -> Cuts:
    """Returns the model's cuts. The first call traces the model, and no other thread may run a module meanwhile."""
    with _lock:
        if model not in _found:
            try:
                _found[model] = _Survey(model).cuts()
            except Exception as error:  # tracing runs the user's code
                reason = next(iter(str(error).splitlines()), type(error).__name__).rstrip(". ")
                obstacle = f"its forward pass cannot be followed layer by layer ({reason})"
                _found[model] = Cuts({}, {}, len(model.initial.vector()), obstacle=obstacle)
        return _found[model]


class _NoCutError(Exception):
    pass


class _Survey:
    def __init__(self, model: Architecture) -> None:
        self._model = model
        self._graph = ForwardGraph(model)
        operations = self._graph.operations
        x = model.example
        self._rows = (len(x), len(x) + 2)  # two numbers of rows tell which sizes follow them
        self._values, self._dropouts = self._graph.trial(x)
        self._other_values, _ = self._graph.trial(x[[*range(len(x)), 0, 0]])
        self._place = {node: number for number, node in enumerate(operations)}
        self._weights = [self._graph.weights_of(node) for node in operations]
        self._made = [self._values_a_row(self._values[node]) for node in operations]
        self._work = [self._arithmetic(number) for number in range(len(operations))]

    def cuts(self) -> Cuts:
        possible = {}
        refused = {}
        for layer, results in self._graph.layers.items():
            try:
                possible[layer] = self._cut(layer, results)
            except _NoCutError as reason:
                refused[layer] = str(reason)
        return Cuts(possible, refused, sum(self._work), sum(self._made))

    def _cut(self, layer: str, results: list[Any]) -> Cut:
        model = self._model
        graph = self._graph
        result = results[0]
        if len(results) > 1:
            raise _NoCutError("it runs that layer more than once")
        end = self._place.get(result, -1) + 1
        before = set().union(*self._weights[:end])
        after = set().union(*self._weights[end:])
        if not before & model.trainable:
            raise _NoCutError("nothing before that is trained, so the rows would leave the device nearly as they are")
        if not after & model.trainable:
            raise _NoCutError("that leaves the edge nothing to train")
        if before & after:
            raise _NoCutError(f"the weight {min(before & after)!r} is used on both sides")
        value = self._values[result]
        other = self._other_values[result]
        is_activations = isinstance(value, Tensor) and value.is_floating_point() and value.dim() > 0
        if not is_activations or (len(value), len(other)) != self._rows or value.shape[1:] != other.shape[1:]:
            raise _NoCutError("that layer does not return one tensor with a row for each row")
        earlier = [node for node in (graph.input, *graph.operations[:end]) if node is not result]
        crossing = [node for node in earlier if any(self._place.get(user, end) >= end for user in node.users)]
        return Cut(
            layer,
            frozenset(model.initial) - after,
            frozenset(after),
            self._made[end - 1],
            sum(self._work[:end]) / sum(self._work),
            sum(self._made[:end]),
            graph,
            result,
            tuple(value.shape[1:]),
            {node: self._size(self._values[node], self._other_values[node]) for node in crossing},
            self._dropouts[end - 1],
        )

    def _size(self, value: Any, other: Any) -> Callable[[int], Any]:
        """Beside the activations, a cut may cross only values that the edge can work out from the number of rows."""
        if isinstance(value, tuple):
            parts = list(map(self._size, value, other))
            kind = type(value)
            return lambda rows: kind([part(rows) for part in parts])
        if isinstance(value, int) and (value, other) == self._rows:
            return lambda rows: rows
        if isinstance(value, int | float | None) and value == other:
            return lambda rows: value
        raise _NoCutError("a skip connection passes around that layer")

    def _values_a_row(self, value: Any) -> int:
        if isinstance(value, tuple | list):
            return sum(map(self._values_a_row, value))
        return value.numel() // self._rows[0] if isinstance(value, Tensor) else 0

    def _arithmetic(self, number: int) -> float:
        """Counts a row's multiplications. Each value that a layer makes takes one row of each of its matrices."""
        matrices = [tensor for tensor in self._model.initial.only(self._weights[number]).values() if tensor.dim() > 1]
        return self._made[number] * sum(matrix[0].numel() for matrix in matrices) + 1e-9  # so that the sum is not 0
