"""The rows that one step sees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from tailorfed.core.tensors import keys


class Batch(NamedTuple):
    """The rows of one step.

    Attributes:
        x: The inputs. Several inputs lie side by side in each row, and the model unpacks them.
        y: The targets, as the task encodes them.
        share: Each row's weight in a mean. It is 1/n, or 0 for a row that only pads the batch.
        key: The seed of the batch's random numbers.

    Examples:
        >>> import torch
        >>> y = torch.tensor([1.0, 3.0, 9.0])
        >>> batch = Batch(torch.zeros(3, 1), y, share=torch.tensor([0.5, 0.5, 0]), key=torch.tensor(0))
        >>> batch.mean(batch.y)
        tensor(2.)
    """

    x: Tensor
    y: Tensor
    share: Tensor
    key: Tensor

    def mean(self, per_row: Tensor) -> Tensor:
        """Returns the mean of one value per row. Using it lets the fast executor pad short batches."""
        return (per_row * self.share).sum()

    def uniform(self, shape: Sequence[int], draw: int = 0) -> Tensor:
        """Returns random numbers in [0, 1), fixed for this batch. Give each use within a step its own `draw`."""
        return keys.uniform(self.key, draw, shape, self.share.dtype)


class Examples(NamedTuple):
    """All of a client's training rows, or the public rows."""

    x: Tensor
    y: Tensor
