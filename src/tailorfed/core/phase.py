"""A stretch of local training, and the batches that it draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailorfed.core import keys
from tailorfed.core.record import Record
from tailorfed.core.training import Training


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

    def rows_among(self, available: int, work: Record) -> int:
        """How many rows the phase draws from. Compiled steps trust what is checked here."""
        rows = available if self.subset is None else len(self.subset)
        if self.subset is not None and rows and not 0 <= self.subset.min() <= self.subset.max() < available:
            raise IndexError(f"a phase's subset names rows outside the {available} that there are")
        if self.per_row is not None and len(getattr(work, self.per_row)) != rows:
            raise ValueError(f"work.{self.per_row} must have one entry for each of the phase's {rows} rows")
        return rows


class Draws(NamedTuple):
    """The batches of one phase of one client."""

    positions: np.ndarray  # int64 [steps, batches, width]; past a step's count they repeat rows, as padding
    counts: np.ndarray  # int64 [steps]
    keys: np.ndarray  # int64 [batches]: the key of the first step; each step adds one


def draw_batches(phase: Phase, training: Training, rows: int, client: str, round: int) -> Draws:
    size = min(phase.batch_size or training.batch_size, rows)
    steps, epochs = phase.steps, phase.epochs
    if steps is None and epochs is None:
        steps, epochs = training.steps, training.epochs
    stream_keys = [keys.derive_key(training.seed, client, round, phase.stream, slot) for slot in range(phase.batches)]
    if rows == 0 or (epochs if steps is None else steps) == 0:
        return Draws(np.empty((0, phase.batches, 1), np.int64), np.empty(0, np.int64), np.array(stream_keys))
    generators = [np.random.Generator(np.random.PCG64(key)) for key in stream_keys]
    if steps is not None:
        orders = [_full_batches(generator, rows, size, steps) for generator in generators]
        counts = np.full(steps, size)
    else:
        assert epochs is not None
        orders = [_whole_epochs(generator, rows, size, epochs) for generator in generators]
        per_epoch = len(orders[0]) // epochs
        counts = np.full(len(orders[0]), size)
        counts[per_epoch - 1 :: per_epoch] = rows - size * (per_epoch - 1)
    positions = orders[0][:, None] if len(orders) == 1 else np.stack(orders, axis=1)
    return Draws(positions, counts, np.array(stream_keys))


def _whole_epochs(generator: np.random.Generator, rows: int, size: int, epochs: int) -> np.ndarray:
    order = np.zeros((epochs, -(-rows // size) * size), np.int64)
    for epoch in order:
        epoch[:rows] = generator.permutation(rows)
    return order.reshape(-1, size)


def _full_batches(generator: np.random.Generator, rows: int, size: int, steps: int) -> np.ndarray:
    """No row comes twice until too few are left for a batch."""
    needed, per_pass = steps * size, rows // size * size
    if needed * 4 <= rows:
        return generator.choice(rows, needed, replace=False).reshape(steps, size)
    passes = [generator.permutation(rows)[:per_pass] for _ in range(-(-needed // per_pass))]
    return np.concatenate(passes)[:needed].reshape(steps, size)
