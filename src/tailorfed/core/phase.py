"""A stretch of local training."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tailorfed.core.record import Record


@dataclass(frozen=True)
class Phase:
    """Call `step(work, down, batch, c)` once for each batch. What is left as None follows the run's settings.

    `step` is a method of the method. With `batches` above 1 it gets a tuple of independent batches.
    `per_row` names a field of `work` that is a tensor with one entry per row: the step sees the batch's entries, and
    what it returns there is written back. Phases with the same `stream` draw the same batches.
    """

    step: Callable[..., Record]
    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    batches: int = 1
    public: bool = False  # draw from the public rows, not the client's
    subset: np.ndarray | None = None  # draw from these rows only; `per_row` then has an entry for each of them
    per_row: str | None = None
    stream: str = "train"
    shuffle: bool = True
    public_batches: int = 0  # so many of the last `batches` are drawn from the public rows, with replacement
    personal: bool = False  # nothing of it ever reaches a reply, so row-level privacy gives it no noise

    def __post_init__(self) -> None:
        if min(self.epochs or 0, self.steps or 0) < 0 or self.batches < 1 or (self.batch_size or 1) < 1:
            raise ValueError("a phase cannot have fewer than 0 epochs or steps, or fewer than 1 batch or row")
        if self.public_batches and not (0 < self.public_batches < self.batches and self.per_row is None):
            raise ValueError("a phase with public batches needs one of the client's own too, and cannot have per_row")

    def rows_among(self, available: np.ndarray) -> np.ndarray:
        """How many rows each client draws from. Compiled steps trust what is checked here."""
        if self.subset is None:
            return available
        if len(self.subset) and not 0 <= self.subset.min() <= self.subset.max() < available.min():
            raise IndexError(f"a phase's subset names rows outside the {available.min()} that there are")
        return np.full_like(available, len(self.subset))
