"""Represents a column of any kind as numbers, for comparing rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tailorfed.data.read.table import Kind

_RANKS = 1000


@dataclass(frozen=True)
class PlainColumn:
    """A parsed column as one array of numbers."""

    name: str
    kind: Kind
    numbers: np.ndarray  # float64, NaN where missing. Dates are seconds since 1970, and words their place in `texts`
    texts: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, values: pd.Series) -> PlainColumn:
        if values.dtype.kind == "f":
            return cls(name, "number", values.to_numpy(dtype=np.float64, na_value=np.nan))
        if values.dtype.kind == "M":
            since_1970 = values.to_numpy(dtype="datetime64[us]") - np.datetime64(0, "us")
            return cls(name, "date", since_1970 / np.timedelta64(1, "s"))
        codes, texts = pd.factorize(values)
        return cls(name, "category", np.where(codes < 0, np.nan, codes), tuple(map(str, np.asarray(texts))))

    @cached_property
    def distinct(self) -> np.ndarray:
        """The distinct values in order, without the missing ones."""
        values = pd.unique(self.numbers)
        return np.sort(values[~np.isnan(values)])

    @cached_property
    def is_whole(self) -> bool:
        return bool((self.distinct == np.floor(self.distinct)).all())

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Returns where `values` lie among the column's own, on a scale that no outlier stretches."""
        return np.searchsorted(self._sample, values) + np.searchsorted(self._sample, values, side="right")

    @cached_property
    def _sample(self) -> np.ndarray:
        return np.sort(self.numbers[:: 1 + len(self.numbers) // _RANKS])
