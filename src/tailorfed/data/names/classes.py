"""Finds a label among a run's classes, however it is spelled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

RARE_CLASS = "(rare)"  # stands for all classes that too few people have


def class_places(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Returns the index of each label's class, however it is spelled, or -1 where there is none."""
    texts, text_of = np.unique(labels.astype(str), return_inverse=True)
    exact = {name: number for number, name in enumerate(classes)}
    numbers = [exact[text] if text in exact else _class_place(text, classes) for text in texts.tolist()]
    return np.array(numbers, np.int64)[text_of]


def _class_place(label: str, classes: Sequence[str]) -> int:
    from tailorfed.data.names.spelling import find_label

    if (found := find_label(label, classes)) is not None:
        return found
    alike = [place for place, name in enumerate(classes) if _meaning(name) == _meaning(label)]
    return alike[0] if len(alike) == 1 else -1


def _meaning(label: str) -> str | float:
    """Returns what a label means, so that `YES` is `yes` and `1,0` is `1`."""
    from tailorfed.data.names.spelling import category_key

    try:
        return float(label.replace(",", "."))
    except ValueError:
        return category_key(label)
