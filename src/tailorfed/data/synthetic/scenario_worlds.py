"""Draws the rows of a scenario.

In the number of a domain or a concept, the first bit stands for the client and the second for the time.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tailorfed.data.features.arrays import scale_pixels
from tailorfed.data.features.shift import looks_like_images, rotate
from tailorfed.data.read.arrays.values import check_size
from tailorfed.errors import InputError
from tailorfed.tasks import Task

_COLUMNS = 8
_MOVED_COLUMNS = 3
_HIDDEN = 12
_CLASSES = 4
_NOISE = 0.3
_DEGREES = (15.0, -25.0)  # by client and by time; no sum of them is another's
_WOBBLE = 10  # degrees, so that domains overlap and their concepts can be compared


class TableWorld:
    """Normal inputs, of which a domain moves and rescales some, and labels from a small random network."""

    def __init__(self, task: Task, strength: float, rng: np.random.Generator) -> None:
        self._numeric = not task.has_classes
        self._strength = strength
        moved = np.array([rng.permutation(_COLUMNS) < _MOVED_COLUMNS for _ in range(2)])
        self._offsets = strength * moved * rng.choice([-1, 1], moved.shape)
        self._log_scales = 0.3 * strength * moved * rng.uniform(-1, 1, moved.shape)
        self._first = rng.standard_normal((_COLUMNS, _HIDDEN)) / np.sqrt(_COLUMNS)
        self._biases = rng.standard_normal(_HIDDEN) / 2
        self._second = rng.standard_normal((_HIDDEN, _CLASSES))
        usual = self._scores(rng.standard_normal((2000, _COLUMNS)))
        self._center = usual.mean(axis=0)
        self._scale = usual.std(axis=0)
        self._orders = _permutations(_CLASSES, rng)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(1.5 * x @ self._first + self._biases) @ self._second

    def draw(self, domain: np.ndarray, concept: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        bits = _bits(domain)
        x = rng.standard_normal((len(domain), _COLUMNS)) * np.exp(bits @ self._log_scales) + bits @ self._offsets
        scores = (self._scores(x) - self._center) / self._scale + _NOISE * rng.standard_normal((len(x), _CLASSES))
        concept = concept * (rng.random(len(x)) < self._strength)
        y = scores[np.arange(len(x)), concept] if self._numeric else self._orders[concept, scores.argmax(axis=1)]
        return x.astype(np.float32), y


class ImageWorld:
    """Images drawn with replacement, which a domain turns and a concept labels."""

    def __init__(self, source: Any, strength: float, rng: np.random.Generator) -> None:
        self._x, y = _digits() if isinstance(source, str) else _given_images(source)
        self._classes, self._y = np.unique(y, return_inverse=True)
        if len(self._classes) < _CLASSES:
            raise InputError(f"The images have {len(self._classes)} classes, and four concepts need {_CLASSES}.")
        self._strength = strength
        self._orders = _permutations(len(self._classes), rng)

    def draw(self, domain: np.ndarray, concept: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        check_size((len(domain), *self._x.shape[1:]), "The scenario's images", "Ask for fewer rows.")
        drawn = rng.integers(len(self._x), size=len(domain))
        x = scale_pixels(self._x[drawn]) if self._x.dtype == np.uint8 else self._x[drawn].astype(np.float32)
        degrees = np.rint(self._strength * _bits(domain) @ _DEGREES + _WOBBLE * rng.standard_normal(len(x)))
        for angle in np.unique(degrees):
            x[degrees == angle] = rotate(x[degrees == angle], angle)
        x += 0.05 * x.std() * rng.standard_normal(x.shape, dtype=np.float32)  # so that no two rows are the same
        concept = concept * (rng.random(len(x)) < self._strength)
        return x, self._classes[self._orders[concept, self._y[drawn]]]


def _bits(numbers: np.ndarray) -> np.ndarray:
    return np.column_stack([numbers % 2, numbers // 2])


def _permutations(classes: int, rng: np.random.Generator) -> np.ndarray:
    """Returns four relabellings. The first changes nothing, and no two give any class the same label."""
    ring = rng.permutation(classes)
    steps = np.r_[0, 1 + rng.permutation(classes - 1)[:3]]
    return ring[(np.argsort(ring) + steps[:, None]) % classes]


def _digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images[:, None] / 8 - 1, digits.target


def _given_images(source: Any) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise InputError("form must be 'table', 'images', or your own images and their classes as (x, y).")
    x, y = map(np.asarray, source)
    if x.dtype.kind not in "iuf" or not looks_like_images(x.shape[1:]) or y.shape != x.shape[:1]:
        raise InputError(
            f"The images have the shape {x.shape} and their classes {y.shape}. "
            "Give numbers as [rows, 1 or 3, height, width], at least 8 pixels a side, and one class for each row."
        )
    if y.dtype.kind == "f":
        raise InputError("The images' classes are floating-point numbers. Give whole numbers or text.")
    return x, y
