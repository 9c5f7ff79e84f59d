"""Counts and moments of groups of rows, and the narrow ranges ("bins") by which numbers are grouped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

MISSING_BIN = np.iinfo(np.int32).min
_BINS_AN_OCTAVE = 16
_ZERO_EXPONENT = 1100  # below that of any float64, so that bins are in the order of their values


def bins_of(values: np.ndarray) -> np.ndarray:
    """A bin is 3% to 6% as wide as its values are large. Zero has one to itself."""
    present = ~np.isnan(values)
    x = np.where(present, values, 0.0)
    fraction, exponent = np.frexp(np.abs(x))
    bins = np.sign(x) * ((exponent + _ZERO_EXPONENT) * _BINS_AN_OCTAVE + (2 * fraction - 1) * _BINS_AN_OCTAVE // 1)
    return np.where(present, bins, MISSING_BIN).astype(np.int64)


def bin_edges(bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edge nearer to zero, which belongs to the bin, and the other."""
    octave, step = np.divmod(np.abs(bins), _BINS_AN_OCTAVE)
    near, far = (np.ldexp(1 + at / _BINS_AN_OCTAVE, octave - _ZERO_EXPONENT - 1) for at in (step, step + 1))
    return np.sign(bins) * near, np.sign(bins) * far


@dataclass(frozen=True)
class Groups:
    """Groups of rows with the same key and class. x is the column, and y the target of a regression."""

    key: np.ndarray  # a number's bin, or a category ("" for missing)
    label: np.ndarray  # the class; 0 in regression
    count: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    xx: np.ndarray  # sums of products of deviations from the group's means, which keeps them exact
    yy: np.ndarray
    xy: np.ndarray

    @classmethod
    def of(cls, key: np.ndarray, count: Any = 1, x_mean: Any = 0, xx: Any = 0) -> Groups:
        """Groups that say nothing of the target; single rows unless `count` is given."""
        zeros = np.zeros(len(key))
        return cls(key, zeros.astype(np.int64), zeros + count, zeros + x_mean, zeros, zeros + xx, zeros, zeros)

    @classmethod
    def join(cls, parts: Sequence[Groups]) -> Groups:
        return cls(*(np.concatenate([getattr(part, item.name) for part in parts]) for item in fields(cls)))

    def select(self, which: np.ndarray) -> Groups:
        return Groups(*(getattr(self, item.name)[which] for item in fields(self)))

    def pool(self, by: np.ndarray) -> Groups:
        """One group for each value of `by`, with the key and label of a member (Chan's update)."""
        place, distinct = pd.factorize(by)
        member = np.zeros(len(distinct), dtype=np.int64)
        member[place] = np.arange(len(place))

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(place, values, len(distinct))

        count = total(self.count)
        # Measured from a member, a constant comes out exactly, and a large offset costs no precision.
        x_mean, y_mean = (
            mean[member] + total(self.count * (mean - mean[member][place])) / count
            for mean in (self.x_mean, self.y_mean)
        )
        dx, dy = self.x_mean - x_mean[place], self.y_mean - y_mean[place]
        xx, yy, xy = (
            total(own + self.count * d) for own, d in ((self.xx, dx * dx), (self.yy, dy * dy), (self.xy, dx * dy))
        )
        return Groups(self.key[member], self.label[member], count, x_mean, y_mean, xx, yy, xy)

    def whole(self) -> Groups:
        return self.pool(np.zeros(len(self.key), dtype=np.int64))
