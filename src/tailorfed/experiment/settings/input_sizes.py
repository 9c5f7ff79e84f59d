"""How many rows the clients have and how large their inputs are, as sums. Default settings follow from these."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_CLIENTS, _HOLDERS, _ROWS, _LOG_ROWS, _SQUARED_BATCHES, _MEASURED, _LOG_STEEPNESS, _FAR = range(8)
SIZE_SUMS = 8


def size_sums(rows: int, steepness: float | None, batch_size: int, is_far: bool = False) -> np.ndarray:
    """Returns one client's part of `InputSizes.total`. `rows` is its count of training rows."""
    return InputSizes.of(np.array([rows]), [steepness], batch_size, is_far).total


@dataclass(frozen=True)
class InputSizes:
    """Sums over the clients. Typical values are geometric means, since a hidden sum can give those but no median."""

    total: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray, steepnesses: Iterable[float | None], batch_size: int, far: int = 0) -> InputSizes:
        """Returns the sums for clients that are all in this process.

        Args:
            sizes: Each client's count of training rows.
            steepnesses: The curvature of the inputs, perhaps of only some clients.
            batch_size: The rows in a step.
            far: How many clients have targets that are far from the shared scale.
        """
        held = sizes[sizes > 0].astype(np.float64)
        batches = np.ceil(held / batch_size)
        known = [value for value in steepnesses if value is not None]
        total = np.zeros(SIZE_SUMS)
        total[[_CLIENTS, _HOLDERS, _ROWS, _LOG_ROWS]] = len(sizes), len(held), held.sum(), np.log(held).sum()
        total[_SQUARED_BATCHES] = batches @ batches
        total[[_MEASURED, _LOG_STEEPNESS]] = len(known), np.log(known).sum()
        total[_FAR] = far
        return cls(total)

    @property
    def clients(self) -> int:
        return round(self.total[_CLIENTS])

    @property
    def holders(self) -> int:
        """The number of clients that have training rows."""
        return round(self.total[_HOLDERS])

    @property
    def rows(self) -> int:
        return round(self.total[_ROWS])

    @property
    def typical_rows(self) -> int:
        return round(math.exp(self.total[_LOG_ROWS] / max(self.holders, 1)))

    @property
    def typical_steepness(self) -> float | None:
        measured = round(self.total[_MEASURED])
        return math.exp(self.total[_LOG_STEEPNESS] / measured) if measured else None

    @property
    def far_share(self) -> float:
        return round(self.total[_FAR]) / max(self.holders, 1)

    @property
    def batches_norm(self) -> float:
        """The Euclidean norm of the clients' numbers of batches in an epoch."""
        return math.sqrt(self.total[_SQUARED_BATCHES])
