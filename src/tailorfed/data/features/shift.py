"""Simulates feature shift: every client sees the same things through its own instrument. Arrays change in place."""

from __future__ import annotations

import numpy as np

from tailorfed.data.owners import Owners

_DEGREES_AT_FULL_STRENGTH = 90.0
_VALUES_AT_ONCE = 1 << 22


def looks_like_images(shape: tuple[int, ...]) -> bool:
    """Returns whether rows are a square, or one or three planes of pixels. Signals over time are neither."""
    if len(shape) == 2:
        return shape[0] == shape[1] >= 8
    return len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) >= 8


def rotate(images: np.ndarray, degrees: float) -> np.ndarray:
    """Turns the last two axes anticlockwise about their centre, bilinearly. Corners repeat the nearest edge."""
    height, width = images.shape[-2:]
    down, right = np.indices((height, width)) - np.array([height - 1, width - 1]).reshape(2, 1, 1) / 2
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    row = np.clip(cos * down + sin * right + (height - 1) / 2, 0, height - 1)
    column = np.clip(cos * right - sin * down + (width - 1) / 2, 0, width - 1)
    top = row.astype(np.int64)
    left = column.astype(np.int64)
    bottom = np.minimum(top + 1, height - 1)
    far = np.minimum(left + 1, width - 1)
    lower = (row - top).astype(np.float32)
    further = (column - left).astype(np.float32)
    above = images[..., top, left] * (1 - further) + images[..., top, far] * further
    below = images[..., bottom, left] * (1 - further) + images[..., bottom, far] * further
    return above * (1 - lower) + below * lower


def shift_images(
    x: np.ndarray, owners: Owners, strength: float, rng: np.random.Generator, *, darkest: float, brightest: float
) -> str:
    clients = len(owners.names)
    # Evenly spaced and then shuffled, so that even two clients are sure to differ.
    levels = strength * (np.linspace(-1, 1, clients) if clients > 1 else np.ones(1))
    turns, contrasts, brightnesses = (rng.permutation(levels).tolist() for _ in range(3))
    middle = (darkest + brightest) / 2
    span = brightest - darkest
    step = max(1, _VALUES_AT_ONCE // x[0].size)
    for rows, turn, contrast, brightness in zip(owners.rows_by_client(), turns, contrasts, brightnesses, strict=True):
        for start in range(0, len(rows), step):
            batch = rows[start : start + step]
            turned = rotate(x[batch], _DEGREES_AT_FULL_STRENGTH * turn)
            lit = (turned - middle) * 2**contrast + middle + brightness * span / 4
            x[batch] = np.clip(lit, darkest, brightest)
    most = _DEGREES_AT_FULL_STRENGTH * strength
    return f"Each client's images have their own rotation (up to {most:g} degrees), brightness and contrast."


def shift_numbers(x: np.ndarray, owners: Owners, strength: float, rng: np.random.Generator) -> str:
    """Scales each column of `x` about its mean and moves it, by amounts drawn for each client. NaN stays NaN."""
    clients = len(owners.names)
    for column in x.T:
        known = column[~np.isnan(column)].astype(np.float64)
        if len(known):
            mean = known.mean()
            spread = known.std()
            gain = 2 ** (strength * rng.uniform(-1, 1, clients))
            offset = strength * spread * rng.standard_normal(clients)
            column[:] = (column - mean) * gain[owners.index] + mean + offset[owners.index]
    return "Each client's numeric features have their own scale and offset."
