"""A server's state that has a row for each client, when one more client comes."""

from __future__ import annotations

from torch import Tensor

from tailorfed.core.tree import Tree, flatten, leaves, unflatten


def grown(old: Tree, fresh: Tree) -> Tree:
    """Where a state has a row for each client, newcomers get the rows of a fresh one. All else stays as it is."""
    tensors, layout = flatten(old)
    if layout != flatten(fresh).layout:
        return old
    return unflatten(map(_within, tensors, leaves(fresh)), layout)


def has_grown(old: Tree, new: Tree) -> bool:
    return any(map(_is_smaller, leaves(old), leaves(new)))


def _within(own: Tensor, larger: Tensor) -> Tensor:
    if not _is_smaller(own, larger):
        return own
    larger = larger.clone()
    larger[tuple(map(slice, own.shape))] = own
    return larger


def _is_smaller(own: Tensor, other: Tensor) -> bool:
    return own.shape != other.shape and own.dim() == other.dim() and all(map(int.__le__, own.shape, other.shape))
