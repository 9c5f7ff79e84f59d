"""Converts a parsed column to plain arrays."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import days_since_1970
from tailorfed.data.names.spelling import category_key


def as_numbers(column: pd.Series) -> np.ndarray | None:
    """Returns the column as float64, with dates as days, or None if it holds words."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return days_since_1970(column)
    return column.to_numpy(dtype=np.float64) if pd.api.types.is_numeric_dtype(column) else None


def as_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's index among the categories, and those in order. The first is "", for missing."""
    spelling_of, spellings = pd.factorize(column)
    key_of, keys = pd.factorize(np.array([*(category_key(str(text)) for text in spellings), ""], object), sort=True)
    return key_of[spelling_of], keys
