"""A record's tensors end to end in one vector, so that thousands of small states move as a few tensors."""

from __future__ import annotations

import torch
from torch import Tensor

from tailorfed.core.tensors.stack import Stack, is_flag
from tailorfed.core.tensors.tree import Tree, flatten, paths


class Packing:
    def __init__(self, first: Tree, like: Tensor) -> None:
        """Vectors have the type and the device of `like`."""
        self._tensors, self._layout = flatten(first)
        self._like = like
        self.sizes = [tensor.numel() for tensor in self._tensors]
        self.size = sum(self.sizes)
        self.first = self.pack(Stack.shared(first, 1))[0]

    def pack(self, stack: Stack) -> Tensor:
        """Returns the vectors, [lanes, size]. The stack may have its tensors in another order."""
        place = {path: at for at, path in enumerate(paths(stack.layout))}
        tensors = [stack.expanded(place[path]) for path in paths(self._layout)]
        parts = [
            tensor.reshape(stack.size, size).to(self._like) for tensor, size in zip(tensors, self.sizes, strict=True)
        ]
        return torch.cat(parts, dim=1) if parts else self._like.new_zeros(stack.size, 0)

    def unpack(self, vectors: Tensor, rows: Tensor | None = None) -> Stack:
        """Returns a stack with a lane for each vector, or for each of those that `rows` names."""
        lanes = len(vectors if rows is None else rows)
        varying = {}
        tensors = list(self._tensors)
        for at, (part, like) in enumerate(zip(vectors.split(self.sizes, dim=1), self._tensors, strict=False)):
            part = part.contiguous() if rows is None else part.index_select(0, rows)
            part = (part if like.is_floating_point() else part.round()).to(like.dtype).view(lanes, *like.shape)
            if is_flag(like) and (part == part[0]).all():  # a method may branch on it
                tensors[at] = part[0]
            else:
                varying[at] = part
        return Stack(tensors, [False] * len(tensors), self._layout, lanes).replacing(varying)
