"""The fast gradient sign method: x + xi sign(grad_x loss), row by row. Goodfellow et al., arXiv:1412.6572."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.weights import Weights
from tailorfed.tasks import Task

_ROWS_AT_ONCE = 256


def attacked_outputs(
    model: Architecture,
    weights: Weights,
    rows: Examples,
    strengths: Sequence[float],
    bounds: tuple[float, float] | None,
    task: Task,
) -> tuple[Tensor, bool]:
    """Returns the outputs on the moved inputs, as [strengths, rows, outputs], and whether any input had a gradient."""
    parts = []
    has_gradient = False
    for x, y in zip(rows.x.split(_ROWS_AT_ONCE), rows.y.split(_ROWS_AT_ONCE), strict=True):
        direction = _direction(model, task, weights, x, y)
        has_gradient |= bool(direction.any())
        moved = [x + strength * direction for strength in strengths]
        if bounds:  # an input that was outside them already is not pulled in, or it would move by more than xi
            moved = [inputs.clamp(x.clamp(max=bounds[0]), x.clamp(min=bounds[1])) for inputs in moved]
        parts.append(torch.stack([model.outputs(weights, inputs) for inputs in moved]))
    return torch.cat(parts, dim=1), has_gradient


def _direction(model: Architecture, task: Task, weights: Weights, x: Tensor, y: Tensor) -> Tensor:
    """Returns the sign of each row's gradient. In evaluation mode rows are independent, so one pass finds all."""
    x = x.detach().requires_grad_()
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN's RNNs have no backward in this mode
        loss = _rising_with_the_loss(task, model.run(weights, weights, x, train=False).outputs, y).sum()
        slope = torch.autograd.grad(loss, x, allow_unused=True)[0] if loss.requires_grad else None
    return torch.zeros_like(x) if slope is None else slope.nan_to_num().sign()


def _rising_with_the_loss(task: Task, outputs: Tensor, y: Tensor) -> Tensor:
    if not task.has_classes:
        return task.loss(outputs, y)
    # Cross-entropy is the softplus of this, so the signs are the same. Its own gradient is lost to rounding in a row
    # of which the model is sure, and such a model would seem robust.
    is_true = functional.one_hot(y, outputs.shape[1]).bool()
    return outputs.masked_fill(is_true, -torch.inf).logsumexp(dim=1) - outputs[is_true]
