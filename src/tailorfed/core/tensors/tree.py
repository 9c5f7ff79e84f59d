"""Records as flat lists of tensors, for executors, storage and the wire."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights

Tree: TypeAlias = Any  # a Tensor, or a Record, Net or Weights of trees
# None for a tensor, else (kind, ((name, layout), ...)). It is hashable, and survives JSON as lists.
Layout: TypeAlias = Any


class Flat(NamedTuple):
    tensors: Sequence[Tensor]
    layout: Layout


def flatten(tree: Tree) -> Flat:
    """Returns a tree's tensors and layout. A tree that is flat already is returned as it is."""
    if isinstance(tree, Flat):
        return tree
    tensors: list[Tensor] = []
    return Flat(tensors, _walk(tree, tensors, "it"))


def _walk(tree: Tree, tensors: list[Tensor], name: str) -> Layout:
    if isinstance(tree, Record):
        kind = "net" if isinstance(tree, Net) else "record"
        return kind, tuple([(key, _walk(child, tensors, key)) for key, child in vars(tree).items()])
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return None
    if isinstance(tree, Weights):
        return "weights", tuple([(key, _walk(child, tensors, key)) for key, child in tree.items()])
    raise TypeError(f"a record holds tensors, Weights and records, but {name!r} is a {type(tree).__name__}")


def unflatten(tensors: Iterable[Tensor], layout: Layout) -> Tree:
    return _build(iter(tensors), layout)


def _build(tensors: Iterator[Tensor], layout: Layout) -> Tree:
    if layout is None:
        return next(tensors)
    kind, children = layout
    fields = {name: next(tensors) if child is None else _build(tensors, child) for name, child in children}
    if kind == "weights":
        return Weights(fields)
    return Net(**fields) if kind == "net" else Record(**fields)


def leaves(tree: Tree) -> Sequence[Tensor]:
    return flatten(tree)[0]


def paths(layout: Layout) -> list[str]:
    """Returns the name of each tensor, in the order of `flatten`."""
    if layout is None:
        return [""]
    return [f"{name}/{path}".rstrip("/") for name, child in layout[1] for path in paths(child)]


def map_leaves(function: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    tensors, layout = flatten(tree)
    return unflatten(map(function, tensors), layout)


def size_in_bytes(tree: Tree) -> int:
    return sum([tensor.nbytes for tensor in leaves(tree)])
