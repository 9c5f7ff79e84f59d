"""River's detectors on a series of errors. Each is made anew from the series, so only plain numbers are stored."""

from __future__ import annotations

import importlib.util
from typing import Any

import numpy as np

from tailorfed.errors import InputError
from tailorfed.streams.detectors.series import inflation, jumps

_FEWEST_BEFORE = 25


def check_river() -> None:
    if importlib.util.find_spec("river") is None:
        raise InputError(
            "Watching errors needs River: pip install 'tailorfed[stream]'. Or add --detect inputs, which cannot see "
            "real drift."
        )


def river_suspects(name: str, errors: np.ndarray, fresh: int) -> bool:
    """Returns whether the detector fires on one of the last `fresh` errors. It may be eager, as `rise` confirms it."""
    from river import drift

    detector: Any
    if name == "adwin":  # it tries every cut of its window, so once at the end is enough
        detector = drift.ADWIN(delta=0.3, clock=len(errors), max_buckets=8)
    elif name == "ddm":
        detector = drift.binary.DDM()
    else:
        detector = drift.PageHinkley(mode="up", threshold=15)
    for left, error in zip(range(len(errors), 0, -1), errors.tolist(), strict=True):
        detector.update(error)
        if left <= fresh and detector.drift_detected:
            return True
    return False


def rise(errors: np.ndarray, fewest_after: int) -> tuple[float, int]:
    """Returns the clearest rise of the error rate, in standard errors, and how many errors follow it."""
    if len(errors) < _FEWEST_BEFORE + fewest_after:
        return 0.0, len(errors)
    scores = jumps(errors[:, None])[_FEWEST_BEFORE - 1 : len(errors) - fewest_after, 0]
    cut = _FEWEST_BEFORE + int(scores.argmax())
    return float(scores.max() / np.sqrt(inflation(errors[:cut, None])[0])), len(errors) - cut
