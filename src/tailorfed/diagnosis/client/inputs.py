"""Turns model inputs of any shape into flat rows of numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tailorfed.data.examples import Encoding
from tailorfed.data.features.shift import looks_like_images

_LONGEST_SIDE = 16  # images are averaged down to about this
_TOKEN_BUCKETS = 256
_CHANNEL_SUMMARIES = ("mean", "deviation", "lowest", "highest", "roughness")


@dataclass(frozen=True)
class Flattening:
    """A function that flattens inputs, with the names of what it gives."""

    apply: Callable[[np.ndarray], np.ndarray]
    inputs: tuple[str, ...] = ()  # empty where one input alone means nothing
    columns: tuple[str, ...] = ()  # the column that each input comes from


def flattening_for(encoding: Encoding) -> Flattening:
    """Returns the flattening that suits the kind of the inputs."""
    inputs = encoding.inputs
    shape = encoding.shape
    if inputs.kind == "table":
        columns = tuple(column.name for column in inputs.columns for _ in column.feature_names)
        return Flattening(_flat, inputs.feature_names, columns)
    if inputs.kind == "signal":
        pairs = [(channel, summary) for summary in _CHANNEL_SUMMARIES for channel in inputs.channels]
        names = tuple(f"{channel} ({summary})" for channel, summary in pairs)
        return Flattening(_channel_summaries, names, tuple(channel for channel, _ in pairs))
    if inputs.kind == "array" and inputs.tokens:
        return Flattening(_token_counts)
    if inputs.kind == "image" or looks_like_images(shape):
        return Flattening(_small_images)
    names = tuple(f"x[{', '.join(map(str, place))}]" for place in np.ndindex(*shape))
    return Flattening(_flat, names, names)


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1)


def _small_images(x: np.ndarray) -> np.ndarray:
    for axis in (-2, -1):
        x = np.add.reduceat(x, np.arange(0, x.shape[axis], math.ceil(x.shape[axis] / _LONGEST_SIDE)), axis=axis)
    return _flat(x)


def _channel_summaries(x: np.ndarray) -> np.ndarray:
    """Summarizes each channel. A window starts anywhere in a movement, so its single samples say little."""
    roughness = np.abs(np.diff(x, axis=2)).mean(axis=2)
    return np.hstack([x.mean(axis=2), x.std(axis=2), x.min(axis=2), x.max(axis=2), roughness])


def _token_counts(x: np.ndarray) -> np.ndarray:
    counts = np.zeros((len(x), _TOKEN_BUCKETS), np.float32)
    np.add.at(counts, (np.arange(len(x))[:, None], _flat(x) % _TOKEN_BUCKETS), 1)
    return np.sqrt(counts)
