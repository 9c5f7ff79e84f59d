"""Tables with a row for each class, which fd and fedproto exchange."""

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext
from tailorfed.core.model.architecture import Architecture


def zeros_for(model: Architecture, *shape: int) -> Tensor:
    """Returns zeros with the type and on the device of the model's weights."""
    return next(tensor for tensor in model.initial.values() if tensor.is_floating_point()).new_zeros(shape)


def class_means(values: Tensor, c: ClientContext) -> tuple[Tensor, Tensor]:
    """Returns the mean of `values` over each class's training rows, and a [classes, 1] mark of those that have one.

    A class that only a few people have gets zeros, as if it were not there, since its mean would describe them.
    """
    marks = _one_hot(c.problem.task.class_numbers(c.train.y), c.problem.outputs, values)
    members = (marks * c.are_enough_people(marks > 0)).T
    counts = members.sum(dim=1, keepdim=True)
    return members @ values / counts.clamp(min=1), counts.clamp(max=1)


def of_labels(table: Tensor, y: Tensor) -> Tensor:
    """Returns `table[y]`, computed as a product so that a step can compile it."""
    return _one_hot(y, len(table), table) @ table


def _one_hot(y: Tensor, classes: int, like: Tensor) -> Tensor:
    return (y[:, None] == torch.arange(classes, device=y.device)).to(like.dtype)
