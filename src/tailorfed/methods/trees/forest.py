"""Trees, and a list of them as tensors for messages and files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from tailorfed.core.tensors.weights import Weights
from tailorfed.execute.native.tree_kernels import TreeTables, add_values, descend

NODES = 256
_TREES_AT_ONCE = 32


@dataclass(frozen=True)
class Tree:
    """Split number s divides `nodes[s]` into the nodes 2s + 1 and 2s + 2. Node 0 is the root."""

    nodes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    goes_right: np.ndarray = field(default_factory=lambda: np.zeros((0, 32), np.uint8))  # a bit for each code
    depth: int = 0
    values: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), np.float32))  # [nodes, scores]

    @property
    def size(self) -> int:
        return 2 * len(self.nodes) + 1

    @property
    def leaves(self) -> np.ndarray:
        return np.delete(np.arange(self.size), self.nodes)

    def codes_in(self, nodes: np.ndarray) -> dict[int, np.ndarray]:
        """Returns, for each column that is split on, the codes that can reach these nodes, as [nodes, 256]."""
        columns, places = np.unique(self.columns, return_inverse=True)
        reach = np.full((self.size, len(columns), 32), 255, np.uint8)
        for number, (node, place, right) in enumerate(zip(self.nodes, places, self.goes_right, strict=True)):
            reach[2 * number + 1 : 2 * number + 3] = reach[node]
            reach[2 * number + 1, place] &= ~right
            reach[2 * number + 2, place] &= right
        by_column = np.unpackbits(reach[nodes], axis=2, bitorder="little").astype(bool).swapaxes(0, 1)
        return dict(zip(columns.tolist(), by_column, strict=True))

    def split(
        self, nodes: np.ndarray, columns: np.ndarray, goes_right: np.ndarray, steps: np.ndarray | float = 0
    ) -> Tree:
        """Returns the tree with one more level. A child's value is its parent's plus its row of `steps`."""
        if not len(nodes):
            return self
        return Tree(
            np.concatenate([self.nodes, nodes.astype(np.uint8)]),
            np.concatenate([self.columns, columns.astype(np.int32)]),
            np.concatenate([self.goes_right, goes_right]),
            self.depth + 1,
            np.concatenate([self.values, self.values[nodes.repeat(2)] + steps], dtype=np.float32),
        )

    def with_leaves(self, values: np.ndarray) -> Tree:
        """Returns the finished tree. `values` has a row for each of `leaves`."""
        by_node = np.zeros((self.size, values.shape[1]), np.float32)
        by_node[self.leaves] = values
        return replace(self, values=by_node)


def tables_of(trees: Sequence[Tree]) -> TreeTables:
    tables = TreeTables(
        np.tile(np.arange(NODES, dtype=np.uint8), (len(trees), 1)),
        np.zeros((len(trees), NODES), np.int32),
        np.zeros((len(trees), NODES, 32), np.uint8),
        np.zeros((len(trees), NODES, trees[0].values.shape[1] if trees else 0)),
        np.array([tree.depth for tree in trees], np.int64),
    )
    for number, tree in enumerate(trees):
        tables.left[number, tree.nodes] = np.arange(1, tree.size, 2)
        tables.column[number, tree.nodes] = tree.columns
        tables.goes_right[number, tree.nodes] = tree.goes_right
        tables.values[number, : tree.size] = tree.values
    return tables


def add_trees(scores: np.ndarray, codes: np.ndarray, trees: TreeTables) -> None:
    """Adds each tree's values to the `scores` of these rows, in place and in order."""
    for start in range(0, len(trees.depth), _TREES_AT_ONCE):
        some = TreeTables(*(table[start : start + _TREES_AT_ONCE] for table in trees))
        at = np.zeros((len(some.depth), len(codes)), np.uint8)
        descend(codes, some, at, some.depth)
        add_values(scores, some, at)


def packed(trees: Sequence[Tree], scores: int = 0) -> Weights:
    """Returns the trees as tensors. Each has so many `scores` in a leaf."""
    empty = Tree(values=np.zeros((0, scores), np.float32))
    names = ("nodes", "columns", "goes_right", "values")
    arrays = {name: np.concatenate([getattr(tree, name) for tree in (empty, *trees)]) for name in names}
    arrays["splits"] = np.array([len(tree.nodes) for tree in trees], np.uint8)
    arrays["depths"] = np.array([tree.depth for tree in trees], np.uint8)
    return Weights({name: torch.from_numpy(array) for name, array in arrays.items()})


def unpacked(forest: Weights) -> list[Tree]:
    nodes, columns, goes_right, values = (
        forest[name].numpy(force=True) for name in ("nodes", "columns", "goes_right", "values")
    )
    trees = []
    start = 0
    for number, (count, depth) in enumerate(zip(forest["splits"].tolist(), forest["depths"].tolist(), strict=True)):
        splits = slice(start, start + count)
        by_node = values[2 * start + number : 2 * (start + count) + number + 1]
        trees.append(Tree(nodes[splits], columns[splits], goes_right[splits], depth, by_node))
        start += count
    return trees


def tree_count(forest: Weights) -> int:
    return len(forest["splits"])


def part_of(forest: Weights, first: int, last: int | None = None) -> Weights:
    """Returns the trees from number `first` up to `last`."""
    last = tree_count(forest) if last is None else last
    start, stop = (int(forest["splits"][:count].sum()) for count in (first, last))
    spans = dict.fromkeys(("splits", "depths"), slice(first, last))
    spans["values"] = slice(2 * start + first, 2 * stop + last)
    return Weights({name: tensor[spans.get(name, slice(start, stop))] for name, tensor in forest.items()})


def joined(first: Weights, second: Weights) -> Weights:
    return Weights({name: torch.cat([tensor.cpu(), second[name].cpu()]) for name, tensor in first.items()})


class Forest:
    """Packed trees, with the tables of some of them, which all clients of a process share."""

    def __init__(self, packed: Weights) -> None:
        self.packed = packed
        self.count = tree_count(packed)
        self._tables: dict[tuple[int, int], TreeTables] = {}

    def tables(self, first: int, last: int) -> TreeTables:
        if (first, last) not in self._tables:
            self._tables[first, last] = tables_of(unpacked(part_of(self.packed, first, last)))
        return self._tables[first, last]
