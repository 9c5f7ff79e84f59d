"""The same record for several clients, so that one call serves them all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tailorfed.core.tensors.tree import Flat, Layout, Tree, flatten, unflatten


@dataclass(frozen=True)
class Stack:
    """One record for each of `size` clients.

    A tensor that `varies` has a first axis of clients, and the others are the same for all. With one client,
    none varies.
    """

    tensors: Sequence[Tensor]
    varies: Sequence[bool]
    layout: Layout
    size: int

    @classmethod
    def shared(cls, tree: Tree, size: int) -> Stack:
        tensors, layout = flatten(tree)
        return cls(tensors, [False] * len(tensors), layout, size)

    @classmethod
    def along_first_axis(cls, tree: Tree, size: int) -> Stack:
        tensors, layout = flatten(tree)
        return cls(tensors, [False] * len(tensors), layout, size).replacing(dict(enumerate(tensors)))

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[Tensor]], layout: Layout) -> Stack:
        """Stacks each client's tensors. A flag on which all agree does not vary, so that a method may branch on it."""
        stack = cls(rows[0], [False] * len(rows[0]), layout, len(rows))
        if len(rows) == 1:
            return stack
        columns = {number: stack_rows(column) for number, column in enumerate(zip(*rows, strict=True))}
        agreed = [n for n, column in columns.items() if is_flag(rows[0][n]) and (column == column[0]).all()]
        return stack.replacing({number: column for number, column in columns.items() if number not in agreed})

    @classmethod
    def of_fields(cls, fields: Mapping[str, Stack], size: int) -> Stack:
        layout = ("record", tuple((name, field.layout) for name, field in fields.items()))
        tensors = [tensor for field in fields.values() for tensor in field.tensors]
        return cls(tensors, [flag for field in fields.values() for flag in field.varies], layout, size)

    def fields(self) -> dict[str, Stack]:
        found = {}
        start = 0
        for name, layout in self.layout[1]:
            end = start + _count(layout)
            found[name] = Stack(self.tensors[start:end], self.varies[start:end], layout, self.size)
            start = end
        return found

    def replacing(self, stacked: Mapping[int, Tensor]) -> Stack:
        """Returns a copy with new values, one row per client, for the tensors of these numbers."""
        tensors = list(self.tensors)
        varies = list(self.varies)
        for number, tensor in stacked.items():
            tensors[number], varies[number] = (tensor, True) if self.size > 1 else (tensor[0], False)
        return Stack(tensors, varies, self.layout, self.size)

    def expanded(self, number: int) -> Tensor:
        """Returns one tensor with a row per client, whether it varies or not."""
        tensor = self.tensors[number]
        return tensor if self.varies[number] else tensor.expand(self.size, *tensor.shape)

    def kinds(self) -> tuple[tuple[torch.Size, torch.dtype], ...]:
        """Returns the shape and type that each tensor has for one client."""
        pairs = zip(self.tensors, self.varies, strict=True)
        return tuple([(tensor.shape[1:] if varies else tensor.shape, tensor.dtype) for tensor, varies in pairs])

    def bytes_each(self) -> int:
        return sum(shape.numel() * dtype.itemsize for shape, dtype in self.kinds())

    def row(self, lane: int) -> Tree:
        pairs = zip(self.tensors, self.varies, strict=True)
        return unflatten([tensor[lane] if varies else tensor for tensor, varies in pairs], self.layout)

    def select(self, lanes: Sequence[int]) -> Stack:
        if len(lanes) == 1:
            return Stack.shared(self.row(lanes[0]), 1)
        if len(lanes) == self.size:
            return self
        pairs = zip(self.tensors, self.varies, strict=True)
        return Stack([t[list(lanes)] if varies else t for t, varies in pairs], self.varies, self.layout, len(lanes))


def stack_rows(rows: Sequence[Tensor]) -> Tensor:
    """Stacks tensors on one device. A method makes flags on the CPU, but a checkpoint loads them onto the GPU."""
    device = next((row.device for row in rows if not row.is_cpu), None)
    return torch.stack(list(rows) if device is None else [row.to(device) if row.is_cpu else row for row in rows])


def is_flag(tensor: Tensor) -> bool:
    return tensor.dtype == torch.bool and tensor.dim() == 0


def _count(layout: Layout) -> int:
    return 1 if layout is None else sum(_count(child) for _, child in layout[1])


def map_stacks(function: Callable[..., Sequence[Tree]], *stacks: Stack) -> list[Stack]:
    """Calls a function of one client's records once, for all clients. It raises where `torch.vmap` cannot do that."""
    size = stacks[0].size
    varying = [t for stack in stacks for t, varies in zip(stack.tensors, stack.varies, strict=True) if varies]
    if not varying:
        return [Stack.shared(tree, size) for tree in function(*[unflatten(s.tensors, s.layout) for s in stacks])]
    results: list[Flat] = []
    known = {id(tensor): (tensor, False) for stack in stacks for tensor in stack.tensors}
    made: dict[int, Tensor] = {}

    def for_one(*lanes: Tensor) -> tuple[Tensor, ...]:
        # Most tensors pass through untouched. Those are recognized, and only the new ones go out through vmap.
        known.update((id(lane), (whole, True)) for lane, whole in zip(lanes, varying, strict=True))
        rest = iter(lanes)
        trees = [
            unflatten([next(rest) if varies else t for t, varies in zip(s.tensors, s.varies, strict=True)], s.layout)
            for s in stacks
        ]
        results.extend(map(flatten, function(*trees)))
        made.update((id(t), t) for tensors, _ in results for t in tensors if id(t) not in known)
        return (lanes[0], *made.values())

    for key, tensor in zip(made, torch.vmap(for_one)(*varying)[1:], strict=True):
        known[key] = (tensor, True) if tensor.stride(0) else (tensor[0], False)
    found = [([known[id(tensor)] for tensor in tensors], layout) for tensors, layout in results]
    return [Stack([t for t, _ in pairs], [varies for _, varies in pairs], layout, size) for pairs, layout in found]
