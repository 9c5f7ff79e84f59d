"""Reads survival off a curve at the times that the user asks for. An export's script uses it too."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tailorfed.errors import InputError

Times = str | float | Sequence[str | float]
_LEAST_SURVIVAL = 1e-300


def named_times(given: Times) -> dict[str, float]:
    """Returns the times of `--at` by the names of their columns. Text may hold several, with commas between them."""
    times = {}
    for item in np.atleast_1d(np.asarray(given, dtype=object)).tolist():
        for text in item.split(",") if isinstance(item, str) else [str(item).removesuffix(".0")]:
            try:
                time = float(text)
            except ValueError:
                time = math.nan
            if not 0 <= time < math.inf:
                raise InputError(f"--at takes times of 0 or more in the target's unit, such as 180,365, not {text!r}.")
            times[f"survival_{text.strip()}"] = time
    return times


def survival_columns(curves: np.ndarray, ends: Sequence[float], times: dict[str, float]) -> dict[str, np.ndarray]:
    """Returns each row's chance of no event up to each time.

    `curves` has that chance at each of `ends`. Between them the hazard is constant. After the last, where hardly any
    event was seen, the curve is flat, as a Kaplan-Meier curve is.
    """
    edges = np.append(0, ends)
    hazards = -np.diff(np.log(curves.astype(np.float64).clip(_LEAST_SURVIVAL)), prepend=0, axis=1)
    passed = {name: ((time - edges[:-1]) / np.diff(edges)).clip(0, 1) for name, time in times.items()}
    return {name: np.exp(-hazards @ shares) for name, shares in passed.items()}


def beyond_curves(ends: Sequence[float], times: dict[str, float]) -> str | None:
    """Returns a warning if some times lie after the curves' end."""
    late = [name for name, time in times.items() if time > ends[-1]]
    if not late:
        return None
    return (
        f"Hardly any event was seen after time {ends[-1]:.3g}, so the curves are flat from there. "
        f"True survival may be lower than {', '.join(late)}."
    )
