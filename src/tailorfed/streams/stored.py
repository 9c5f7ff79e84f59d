"""A client's bookkeeping as plain numbers, which a checkpoint can hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np
import torch

from tailorfed.core.record import Record


def empty(*shape: int, dtype: type = np.float64) -> Callable[[], np.ndarray]:
    """For a dataclass field that starts as an array without rows."""
    return lambda: np.zeros((0, *shape), dtype)


def appended(rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    """The first rows decide the shape and type."""
    return np.concatenate([rows, more]) if len(rows) else more.copy()


class Stored:
    """For a dataclass of numbers and arrays. An array shares its record's memory: replace it, never change it."""

    def record(self) -> Record:
        """A copy. An unchanged array would keep its tensor alive, and that the array before it, round after round."""
        return Record(**{name: torch.from_numpy(np.array(value, order="C")) for name, value in vars(self).items()})

    @classmethod
    def of(cls, record: Record | None) -> Self:
        tensors = vars(record) if record else {}
        return cls(**{name: own.numpy() if own.dim() else own.item() for name, own in tensors.items()})
