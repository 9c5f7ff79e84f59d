"""Tables with a row for each class, which fd and fedproto exchange."""

import torch
from torch import Tensor

from tailorfed.core.architecture import Architecture


def zeros_for(model: Architecture, *shape: int) -> Tensor:
    """Of the model's type, on its device."""
    return next(tensor for tensor in model.initial.values() if tensor.is_floating_point()).new_zeros(shape)


def class_means(values: Tensor, y: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The mean of each class's rows, or zeros; and [classes, 1], which is 1 where the class has rows."""
    members = _one_hot(y, classes, values).T
    counts = members.sum(dim=1, keepdim=True)
    return members @ values / counts.clamp(min=1), counts.clamp(max=1)


def of_labels(table: Tensor, y: Tensor) -> Tensor:
    """`table[y]`, as a product, which a step compiles."""
    return _one_hot(y, len(table), table) @ table


def _one_hot(y: Tensor, classes: int, like: Tensor) -> Tensor:
    return (y[:, None] == torch.arange(classes, device=y.device)).to(like.dtype)
