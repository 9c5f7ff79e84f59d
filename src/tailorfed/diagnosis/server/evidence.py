"""Tests whether sums depart from zero by more than chance allows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from tailorfed.diagnosis.messages import Shape

TINY = 1e-12
_LONG_TAIL = 1.5  # correlated features give a sum of squares a longer tail than two moments describe


@dataclass(frozen=True)
class Tails:
    """How far the features are from independent normal numbers."""

    lump: np.ndarray  # [features]: the square of a value that carries the variance; large for a rare category
    skew: np.ndarray  # [features]: such a value, with its sign
    families: list[tuple[slice, float]]  # features that are also judged together, and how many say the same thing

    @classmethod
    def of(cls, shape: Shape, simple: int) -> Tails:
        """Estimates them from the clients' sums. The first `simple` features are the likeliest to differ."""
        second, third, fourth = shape.powers
        sketch = shape.sketch / np.sqrt(second + TINY)
        families = []
        for family in (slice(simple), slice(None)):
            products = sketch[:, family] @ sketch[:, family].T
            repeats = np.mean(products[np.triu_indices(len(products), 1)] ** 2) / (np.diag(products).mean() + TINY)
            families.append((family, _LONG_TAIL * max(repeats, 1.0)))
        return cls(fourth / (second + TINY), third / (second + TINY), families)


@dataclass(frozen=True)
class Evidence:
    """Contrasts with their variances, as [sets, units, features]. The units of a set were compared with each other."""

    excess: np.ndarray
    variance: np.ndarray  # of `excess` where nothing differs
    overlap: np.ndarray  # [sets, units, 1]: `excess / overlap` is how far a unit's mean lies from the others'
    weight: np.ndarray  # [sets, units, 1]: below 1, as one unit's excess is the others' lack
    rows: np.ndarray  # [sets, units]
    spread: np.ndarray  # [features]: the variance among the rows that were compared
    tails: Tails
    run: np.ndarray  # how many neighbouring rows act as one

    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns squared z-scores, damped so that a few rows cannot make a finding, and their means by chance."""
        padded = self.variance + self.tails.lump * self.run**2 + TINY
        bernstein = np.maximum(self.excess * self.tails.skew, 0) * self.run / 3
        return self.excess**2 / (padded + bernstein), self.variance / padded

    def p_value(self) -> float:
        """Returns the least p-value of the features, the families and the units, corrected for their number."""
        squares, expected = self.squares()
        seen, freedom = ((self.weight * values).sum(axis=(0, 1)) for values in (squares, expected))
        found = [self._by_feature(seen, freedom), float(self._by_family(seen, freedom))]
        found.append(self._by_unit(squares, expected).min() * np.count_nonzero(self.overlap))
        return float(min(1.0, len(found) * min(found)))

    def shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns how far each unit's mean lies from the others', in standard deviations, and the variance of that."""
        scale = (self.overlap + 0.1) * np.sqrt(self.spread + TINY)  # a tenth of a row keeps it finite
        return self.excess / scale, self.variance / scale**2

    def shares(self) -> np.ndarray:
        """Returns the part of each feature's variance that lies between units, less noise, as [sets, features]."""
        shift, noise = self.shifts()
        rows = (self.overlap / np.maximum(self.weight, 0.01)).sum(axis=1)
        return ((shift**2 - noise) * self.overlap * self.weight).sum(axis=1) / (rows + TINY)

    def pooled_shares(self) -> np.ndarray:
        """Returns the mean of `shares` over the sets."""
        return np.average(self.shares(), axis=0, weights=self.overlap.sum(axis=(1, 2)) + TINY)

    def unit_p_values(self) -> np.ndarray:
        return self._by_unit(*self.squares())

    def clear_features(self, level: float) -> np.ndarray:
        """Returns the features that differ even when judged alone."""
        p_values = self._feature_p_values()
        return np.flatnonzero(p_values * len(p_values) < level)

    def leading_features(self, most: int) -> np.ndarray:
        """Returns the features that probably differ, the largest difference first. There is always one."""
        p_values = self._feature_p_values()
        likely = np.flatnonzero(p_values <= max(0.001, p_values.min()))
        return likely[np.argsort(-self.pooled_shares()[likely], kind="stable")[:most]]

    def _feature_p_values(self) -> np.ndarray:
        """Tests each feature twice: for differences within each set, and for those that the sets have in common."""
        within_sets = _survival(*((self.weight * values).sum(axis=(0, 1)) for values in self.squares()))
        if len(self.excess) == 1:
            return within_sets
        excess, variance = (values.sum(axis=0, keepdims=True) for values in (self.excess, self.variance))
        summed = replace(self, excess=excess, variance=variance, weight=self.weight.mean(axis=0), run=self.run.max(0))
        return np.minimum(1, 2 * np.minimum(within_sets, summed._feature_p_values()))

    def _by_unit(self, squares: np.ndarray, expected: np.ndarray) -> np.ndarray:
        single = _survival(squares.max(axis=-1), 1.0) * squares.shape[-1]
        return np.minimum(1, 2 * np.minimum(single, self._by_family(squares, expected, lumpy=True)))

    @staticmethod
    def _by_feature(seen: np.ndarray, freedom: np.ndarray) -> float:
        return float(_survival(seen, freedom).min() * max(1, np.count_nonzero(freedom > 1e-6)))

    def _by_family(self, seen: np.ndarray, freedom: np.ndarray, *, lumpy: bool = False) -> np.ndarray:
        """Tests the families. In one small unit the sums are `lumpy`: a single odd row moves many features at once."""
        found = []
        for family, repeats in self.tails.families:
            each = freedom[..., family]
            scale = repeats + ((each * (1 - each)).sum(axis=-1) if lumpy else 0)
            found.append(_survival(seen[..., family].sum(axis=-1) / scale, each.sum(axis=-1) / scale))
        return len(found) * np.min(found, axis=0)


def _survival(seen: np.ndarray, freedom: np.ndarray | float) -> np.ndarray:
    return chdtrc(np.maximum(freedom, 1.0, dtype=np.float64), np.asarray(seen, dtype=np.float64))
