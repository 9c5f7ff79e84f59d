"""Numbers as 64-bit integers that wrap, which is the form in which masks can be added to them and taken off.

An update's number is one word, with 32 bits after the point. A score may be of any size, so it is four `wide` words.
"""

from __future__ import annotations

import numpy as np

_ONE = 2.0**32
_DIGIT_BITS = 44  # which leaves room for the sum of half a million members
_PLACES = 2.0 ** (_DIGIT_BITS * np.array([1, 0, -1, -2]))
LARGEST_WIDE = 2.0 ** (2 * _DIGIT_BITS - 1)


def word_count(size: int, wide: bool) -> int:
    return size * len(_PLACES) if wide else size


def encoded(values: np.ndarray, wide: bool) -> np.ndarray:
    """Returns the values as words. The caller checks the range of narrow ones; wide ones are cut to `LARGEST_WIDE`."""
    if not wide:
        return np.rint(values * _ONE).astype(np.int64)
    rest = np.nan_to_num(values.astype(np.float64), nan=LARGEST_WIDE).clip(-LARGEST_WIDE, LARGEST_WIDE)
    digits = np.empty((len(_PLACES), len(values)), np.int64)
    for number, place in enumerate(_PLACES):
        digits[number] = np.trunc(rest / place)
        rest = rest - digits[number] * place
    return digits.ravel()


def decoded(words: np.ndarray, wide: bool) -> np.ndarray:
    if not wide:
        return words / _ONE
    return (words.reshape(len(_PLACES), -1) * _PLACES[:, None]).sum(axis=0)
