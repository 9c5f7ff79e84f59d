"""Small convolutions as matrix products of patches. Stacked as they are, they would have a group for each lane."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MOST_PATCH_VALUES = 2**23  # of one lane; patches repeat each input as often as the kernel has places


class _Form(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    def suits(self, x: Tensor, weight: Tensor) -> bool:
        is_plain = x.dim() == 4 and self.groups == 1 and not self.transposed and set(self.dilation) == {1}
        return is_plain and x.numel() * weight.shape[2:].numel() <= _MOST_PATCH_VALUES

    def patches(self, x: Tensor, weight: Tensor) -> Tensor:
        """Returns a view of the patches, as [rows, channels, kernel height, kernel width, height, width]."""
        if any(self.padding):
            x = functional.pad(x, (self.padding[-1], self.padding[-1], self.padding[0], self.padding[0]))
        windows = x.unfold(2, weight.shape[2], self.stride[0]).unfold(3, weight.shape[3], self.stride[-1])
        return windows.permute(0, 1, 4, 5, 2, 3)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    form = _Form(*rest)
    if not form.suits(x, weight):
        return torch.ops.aten.convolution(x, weight, bias, *rest)
    patches = form.patches(x, weight).movedim(0, 3)
    result = weight.flatten(1) @ patches.flatten(0, 2).flatten(1)
    result = result if bias is None else result + bias[:, None]
    return result.unflatten(1, patches.shape[3:]).transpose(0, 1).contiguous()  # as the trace saw it


def convolution_backward(
    slope: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any
) -> tuple[Tensor | None, ...]:
    form = _Form(*rest[:-1])
    wanted = rest[-1]
    if not form.suits(x, weight):
        return torch.ops.aten.convolution_backward(slope, x, weight, bias_sizes, *rest)
    by_row = slope.flatten(2)
    of_x = of_weight = None
    if wanted[0]:
        of_patches = weight.flatten(1).T.expand(len(x), -1, -1).bmm(by_row)
        padding = (form.padding[0], form.padding[-1])
        stride = (form.stride[0], form.stride[-1])
        of_x = functional.fold(of_patches, x.shape[2:], weight.shape[2:], padding=padding, stride=stride)
    if wanted[1]:  # row by row, since one long and thin product would keep few of a GPU's cores busy
        patches = form.patches(x, weight).flatten(4).flatten(1, 3)
        of_weight = by_row.bmm(patches.transpose(1, 2)).sum(dim=0).reshape(weight.shape)
    return of_x, of_weight, by_row.sum(dim=(0, 2)) if wanted[2] else None
