"""Clients' rows as tensors on the device that trains them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from tailorfed.core.batch import Examples
from tailorfed.data.federation import Federation, Rows


@dataclass(frozen=True)
class Split:
    examples: Examples
    starts: np.ndarray  # each client's first row
    sizes: np.ndarray

    def of(self, client: int) -> Examples:
        rows = slice(self.starts[client], self.starts[client] + self.sizes[client])
        return Examples(self.examples.x[rows], self.examples.y[rows])


@dataclass(frozen=True)
class Holdings:
    clients: tuple[str, ...]
    train: Split
    val: Split
    test: Split
    public: Examples | None

    def repeated(self, times: int) -> Holdings:
        """Every client several times over, without copying a row."""
        splits = (self.train, self.val, self.test)
        train, val, test = (
            Split(own.examples, np.tile(own.starts, times), np.tile(own.sizes, times)) for own in splits
        )
        return Holdings(self.clients * times, train, val, test, self.public)


PublicRows = tuple[np.ndarray, np.ndarray | None]


def hold(federation: Federation, public: PublicRows | None, device: torch.device | str = "cpu") -> Holdings:
    def examples(x: np.ndarray, y: np.ndarray) -> Examples:
        # np.require copies only what PyTorch could not share: read-only or scattered memory.
        return Examples(*(torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device) for array in (x, y)))

    def split(rows: Rows) -> Split:
        return Split(examples(rows.x, rows.y), rows.offsets[:-1], rows.sizes)

    shared = None
    if public is not None:
        x, y = public
        shared = examples(x, np.zeros(len(x), federation.train.y.dtype) if y is None else y)
    return Holdings(federation.clients, split(federation.train), split(federation.val), split(federation.test), shared)
