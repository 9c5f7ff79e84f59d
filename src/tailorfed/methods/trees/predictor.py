"""A client's model: the shared trees, its own trees and its own offset."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tailorfed.core.contract.predictor import Predictor
from tailorfed.core.tensors.weights import Weights
from tailorfed.execute.native.tree_kernels import TreeTables
from tailorfed.methods.trees.columns import CODES, Coder
from tailorfed.methods.trees.forest import Tree, add_trees, packed, tables_of, unpacked

_FORESTS = ("shared.", "personal.")


class TreesPredictor(Predictor):
    """outputs = target_shift + target_scale (offset + the sum of the trees' leaves) basis"""

    @classmethod
    def of(
        cls, columns: Weights, basis: Tensor, shared: Weights, personal: Sequence[Tree], offset: np.ndarray
    ) -> TreesPredictor:
        forests = zip(_FORESTS, (shared, packed(personal, len(basis))), strict=True)
        weights = {prefix + name: tensor for prefix, forest in forests for name, tensor in forest.items()}
        weights |= {"basis": basis.float(), "offset": torch.from_numpy(offset).float()}
        return cls(columns | Weights({**weights, "target_shift": torch.zeros(1), "target_scale": torch.ones(1)}))

    @cached_property
    def _trees(self) -> list[Tree]:
        forests = [
            Weights({name.removeprefix(prefix): t for name, t in self.weights.items() if name.startswith(prefix)})
            for prefix in _FORESTS
        ]
        return [tree for forest in forests for tree in unpacked(forest)]

    @cached_property
    def _tables(self) -> TreeTables:
        return tables_of(self._trees)

    @cached_property
    def _coder(self) -> Coder:
        return Coder(self.weights)

    def outputs(self, x: Tensor) -> Tensor:
        weights = self.weights
        scores = np.zeros((len(x), len(weights["offset"])))
        add_trees(scores, self._coder.bytes_of(x), self._tables)
        outputs = (torch.from_numpy(scores) + weights["offset"]) @ weights["basis"].double()
        return (weights["target_shift"] + weights["target_scale"] * outputs).float().to(x.device)

    def module(self) -> nn.Module:
        return _TreesModule(self.weights, self._trees).eval()


class _TreesModule(nn.Module):
    """The same model in plain PyTorch operations, which can be exported. All trees' nodes lie in one table."""

    roots: Tensor
    left: Tensor
    column: Tensor
    goes_right: Tensor
    bits: Tensor
    values: Tensor
    bias: Tensor

    def __init__(self, weights: Weights, trees: Sequence[Tree]) -> None:
        super().__init__()
        self.coder = Coder(weights)
        trees = trees or [Tree().with_leaves(np.zeros((1, len(weights["offset"]))))]
        self.depth = max(tree.depth for tree in trees)
        tables = tables_of(trees)
        sizes = np.array([tree.size for tree in trees])
        roots = np.cumsum(sizes) - sizes
        is_node = np.arange(tables.left.shape[1]) < sizes[:, None]
        arrays = {
            "roots": roots,
            "left": (tables.left + roots[:, None])[is_node],
            "column": tables.column[is_node].astype(np.int64),
            "goes_right": tables.goes_right[is_node].ravel(),
            "bits": (np.arange(256)[:, None] >> np.arange(8) & 1).ravel(),  # of each byte
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array))
        basis = weights["target_scale"] * weights["basis"]
        self.register_buffer("values", torch.from_numpy(np.concatenate([tree.values for tree in trees])) @ basis)
        self.register_buffer("bias", weights["target_shift"] + weights["offset"] @ basis)

    def forward(self, x: Tensor) -> Tensor:
        codes = self.coder(x)
        byte_places = codes // 8
        bit_places = codes - 8 * byte_places
        node = self.roots.expand(x.shape[0], -1)
        for _ in range(self.depth):
            column = self.column[node]
            byte = self.goes_right[node * (CODES // 8) + byte_places.gather(1, column)].long()
            node = self.left[node] + self.bits[8 * byte + bit_places.gather(1, column)]
        return functional.embedding(node, self.values).sum(dim=1) + self.bias
