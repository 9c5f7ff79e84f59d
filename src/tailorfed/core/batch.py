"""The rows that one step sees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from tailorfed.core import keys


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    share: Tensor  # each row's weight in a mean: 1/n, or 0 for a row that only pads the batch
    key: Tensor

    def mean(self, per_row: Tensor) -> Tensor:
        """The mean of one value per row. Using it lets the fast executor pad short batches."""
        return (per_row * self.share).sum()

    def uniform(self, shape: Sequence[int], draw: int = 0) -> Tensor:
        """Random numbers in [0, 1), fixed for this batch. Give each use within a step its own `draw`."""
        return keys.uniform(self.key, draw, shape, self.share.dtype)


class Examples(NamedTuple):
    """All of a client's training rows, or the public rows."""

    x: Tensor
    y: Tensor
