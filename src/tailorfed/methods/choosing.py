"""Choosing among a few models by their loss, within steps that can be compiled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors import keys
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import Tree, flatten, leaves, unflatten
from tailorfed.core.tensors.weights import Weights


def set_apart(c: ClientContext, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training rows to fit on and those to judge on, the same in every round. A single row is both.

    A person's rows stay on one side. The run's validation rows are not used: a method that had fitted them would have
    an edge when methods are compared.
    """
    rows = np.arange(len(c.train.y))
    if len(rows) <= 1:
        return rows, rows
    owners = c.people if c.people is not None and c.people.min() < c.people.max() else rows
    _, person = np.unique(owners, return_inverse=True)
    count = int(person.max()) + 1
    order = keys.generator(c.training.seed, "set apart", c.client).permutation(count)
    is_judged = np.isin(person, order[: min(max(round(share * count), 1), count - 1)])
    return rows[~is_judged], rows[is_judged]


def numbers(model: Architecture, values: float | Sequence[float]) -> Tensor:
    """Returns the values with the type and on the device of the model's weights."""
    return next(iter(model.initial.only(model.trainable).values())).new_tensor(values)


def summed_losses(models: Sequence[Weights], batch: Batch, c: StepContext) -> Tensor:
    """Returns each model's loss in evaluation mode, summed over the batch's rows."""
    means = [c.loss(c.model.outputs(weights, batch.x), batch).reshape(1) for weights in models]
    return torch.cat(means) * (batch.share > 0).to(batch.share.dtype).sum()


def least(losses: Tensor, options: Sequence[Tree]) -> Tree:
    """Returns the option with the least loss, or the first of several such."""
    lowest = losses[0]
    best, layout = flatten(options[0])
    for number in range(1, len(options)):
        is_lower = losses[number] < lowest
        lowest = torch.where(is_lower, losses[number], lowest)
        best = [torch.where(is_lower, new, old) for new, old in zip(leaves(options[number]), best, strict=True)]
    return unflatten(best, layout)


def listed(items: Sequence[Tree]) -> Record:
    """Returns a list as a record with numbers for names. `vars(record).values()` gives the items back."""
    return Record(**{str(number): item for number, item in enumerate(items)})


def weighted_mean(stacked: Weights, weights: Tensor) -> Weights:
    """Returns the weighted mean of models that are stacked along a first axis. Integer counters are rounded."""

    def mean(values: Tensor) -> Tensor:
        total = torch.tensordot(weights / weights.sum(), values.to(weights.dtype), dims=1)
        return (total if values.is_floating_point() else total.round(decimals=3).round()).to(values.dtype)

    return stacked.map(mean)
