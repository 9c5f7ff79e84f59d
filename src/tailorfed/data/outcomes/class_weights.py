"""Turns `--class-weight` into a weight for each class."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tailorfed.data.names.classes import class_places
from tailorfed.data.options import BALANCED
from tailorfed.data.phrases import shown, some_of
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.errors import InputError


def parse_class_weights(text: str) -> dict[str, float]:
    """Returns the weights by class that the text lists, and none for "balanced"."""
    if text == BALANCED:
        return {}
    weights = {}
    for pair in text.split(","):
        label, _, number = pair.rpartition("=")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not label.strip() or not 0 < weight < math.inf:
            raise InputError(
                f"--class-weight cannot be {shown(text)}. Give {BALANCED}, or weights above 0 as in yes=5,no=1."
            )
        weights[label.strip()] = weight
    return weights


def class_weights_of(text: str | None, classes: Sequence[str], class_rows: Sequence[int]) -> tuple[float, ...]:
    """Returns the weights, scaled so that a training row's is 1 on average.

    `class_rows` are the training rows of each class, and are not known under row-level privacy. They count only
    roughly, since the weights are stored and must not tell how few rows a class has.
    """
    if text is None:
        return ()
    if not classes:
        raise InputError("--class-weight needs classes, and the target has numbers. Add --task classification.")
    rows = np.array([float(f"{max(count, FEWEST_PEOPLE):.2g}") for count in class_rows or [1] * len(classes)])
    if text == BALANCED:
        if not class_rows:
            raise InputError("Row-level privacy hides the sizes of the classes. Give --class-weight as in yes=5,no=1.")
        weights = 1 / rows
    else:
        given = parse_class_weights(text)
        places = class_places(np.array(list(given)), classes)
        if (places < 0).any():
            unknown = list(given)[int(places.argmin())]
            raise InputError(f"--class-weight names {shown(unknown)}, but the classes are {some_of(classes, most=12)}.")
        weights = np.ones(len(classes))
        weights[places] = list(given.values())
    return tuple((weights * rows.sum() / (weights @ rows)).tolist())
