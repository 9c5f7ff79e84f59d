"""A server's state that has a row for each client, when one more client comes."""

from __future__ import annotations

from torch import Tensor

from tailorfed.core.tensors.tree import Tree, flatten, leaves, paths, unflatten


def grown(old: Tree, fresh: Tree) -> Tree:
    """Returns `old`, with the rows of `fresh` for new clients in each tensor that has a row for each client."""
    tensors, layout = flatten(old)
    fresh_tensors, fresh_layout = flatten(fresh)
    # By name, since a reply lists a model's parameters before its buffers and a fresh state does not.
    by_name = dict(zip(paths(fresh_layout), fresh_tensors, strict=True))
    names = paths(layout)
    if by_name.keys() != set(names):
        return old
    return unflatten(map(_within, tensors, [by_name[name] for name in names]), layout)


def has_grown(old: Tree, new: Tree) -> bool:
    """Returns whether some tensor of `new` is larger than that of `old`."""
    return any(map(_is_smaller, leaves(old), leaves(new)))


def _within(tensor: Tensor, larger: Tensor) -> Tensor:
    if not _is_smaller(tensor, larger):
        return tensor
    larger = larger.clone()
    larger[tuple(map(slice, tensor.shape))] = tensor
    return larger


def _is_smaller(tensor: Tensor, other: Tensor) -> bool:
    return (
        tensor.shape != other.shape and tensor.dim() == other.dim() and all(map(int.__le__, tensor.shape, other.shape))
    )
