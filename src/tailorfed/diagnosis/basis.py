"""The functions of an input that the models and the comparisons use. The server chooses them, from sums."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

CLIP = 5.0
_MOST_BENT = 32  # coordinates that get curves of their own
_MOST_PAIRED = 10
_KNOTS = (-1.0, 0.0, 1.0)
_MIXED_IN_INPUTS = 32


@dataclass(frozen=True)
class Scaler:
    """Standardizes inputs."""

    center: np.ndarray
    scale: np.ndarray

    def __call__(self, x: np.ndarray, *, clipped: bool = True) -> np.ndarray:
        z = ((x - self.center) / self.scale).astype(np.float32)
        return np.clip(z, -CLIP, CLIP, out=z) if clipped else z


@dataclass(frozen=True)
class Basis:
    """Expands inputs into blocks of terms: 1, the coordinates, squares, products, hinges and random mixtures."""

    scaler: Scaler
    components: np.ndarray | None  # from inputs to coordinates, where those are not the same
    mixing: np.ndarray  # [coordinates + 1, mixtures]
    by_column: bool  # whether single inputs mean something to the user, as a pixel does not

    @property
    def coordinates(self) -> int:
        return len(self.mixing) - 1

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(min(self.coordinates, _MOST_PAIRED), 1)

    @cached_property
    def ends(self) -> list[int]:
        """Where the coordinates end, and each block after them."""
        bent = min(self.coordinates, _MOST_BENT)
        sizes = [1 + self.coordinates, bent, len(self._pairs[0]), bent * len(_KNOTS), self.mixing.shape[1]]
        return np.cumsum(sizes).tolist()

    @cached_property
    def columns(self) -> np.ndarray:
        """The inputs that each term is a function of, or -1, as [terms, 2]."""
        columns = np.full((self.ends[-1], 2), -1)
        if self.components is None:
            bent = np.arange(min(self.coordinates, _MOST_BENT))
            singles = [np.arange(self.coordinates), bent, self._pairs[0], np.tile(bent, len(_KNOTS))]
            columns[1 : self.ends[3], 0] = np.concatenate(singles)
            columns[self.ends[1] : self.ends[2], 1] = self._pairs[1]
        return columns

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = self.scaler(x)
        if self.components is not None:
            z = z @ self.components
        bent = z[:, :_MOST_BENT]
        hinges = [np.abs(bent - knot) for knot in _KNOTS]
        waves = np.cos(z @ self.mixing[1:] + self.mixing[0])
        products = z[:, self._pairs[0]] * z[:, self._pairs[1]]
        return np.hstack([np.ones((len(z), 1), np.float32), z, bent**2 / 2, products / 2, *hinges, waves])

    def input_features(self, x: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Returns each input's level and spread, and then how inputs go together."""
        level = self.scaler(x) if self.by_column else terms[:, 1 : self.ends[0]]
        return np.hstack([level, np.abs(level), terms[:, self._joint_terms]])

    @property
    def levels(self) -> int:
        return len(self.scaler.center) if self.by_column else self.coordinates

    @property
    def input_columns(self) -> np.ndarray:
        """The `columns` of `input_features`. A product is left unnamed, as it moves whenever one factor does."""
        columns = np.full((2 * self.levels + len(self._joint_terms), 2), -1)
        if self.by_column:
            columns[: 2 * self.levels, 0] = np.tile(np.arange(self.levels), 2)
        return columns

    @property
    def _joint_terms(self) -> np.ndarray:
        return np.r_[self.ends[1] : self.ends[2], self.ends[3] : min(self.ends[3] + _MIXED_IN_INPUTS, self.ends[4])]
