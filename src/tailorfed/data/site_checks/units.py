"""Judges whether a member measures a column in another unit than its team, or just has other people."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tailorfed.data.names.spelling import name_key
from tailorfed.data.survey.columns import is_named_like_an_id
from tailorfed.data.survey.magnitudes import Magnitude, Typical, magnitude_of

# All in octaves. A factor must be of at least 1.8, and need never be above 5 to stand out from a column's own spread.
_SMALLEST = math.log2(1.8)
_ALWAYS_APART = math.log2(5)
_SPREADS_APART = 2.5
_SCATTERS_APART = 4
# Among few members, one that really differs makes their scatter large. It never hides a factor above this one.
_BEYOND_ANY_SCATTER = math.log2(6)
_BEYOND_A_SHIFT = 20  # spreads
_SAME_WIDTH = math.log2(1.6)
_SAME_FACTOR = math.log2(1.2)
_NEARLY_ALL = 0.9


class Conversion(NamedTuple):
    factor: float
    offset: float = 0.0
    name: str = ""

    def __str__(self) -> str:
        """Returns the conversion as `--scale` takes it."""
        return f"{self.factor:.6g}" + (f"{self.offset:+.6g}" if self.offset else "")

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values * self.factor + self.offset


def _both_ways(one: str, other: str, factor: float, offset: float = 0.0) -> list[Conversion]:
    back = Conversion(1 / factor, -offset / factor, f"{other} to {one}")
    return [Conversion(factor, offset, f"{one} to {other}"), back]


_FACTORS = [
    *(Conversion(10.0**power) for power in (-9, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 9)),
    *_both_ways("kPa", "mmHg", 7.50062),
    *_both_ways("kg", "lb", 2.20462),
    *_both_ways("in", "cm", 2.54),
    *_both_ways("m", "ft", 3.28084),
    *_both_ways("m/s", "km/h", 3.6),
    *_both_ways("years", "months", 12),
    *_both_ways("years", "days", 365.25),
    *_both_ways("days", "hours", 24),
    *_both_ways("hours", "minutes", 60),
    *_both_ways("glucose in mmol/L", "mg/dL", 18.016),
    *_both_ways("cholesterol in mmol/L", "mg/dL", 38.67),
    *_both_ways("creatinine in mg/dL", "umol/L", 88.42),
]
_TEMPERATURES = [*_both_ways("Celsius", "Fahrenheit", 1.8, 32), *_both_ways("Celsius", "kelvin", 1, 273.15)]


def to_the_teams_unit(name: str, values: np.ndarray, typical: Typical) -> Conversion | None:
    """Returns a conversion if the values lie far from a typical member's, and look like them once converted."""
    magnitude = magnitude_of(values)
    if magnitude is None or is_named_like_an_id(name):
        return None
    spread = 2 ** max(typical.widths)
    gap = typical.size - magnitude.size
    within_site = min(_SPREADS_APART * spread, _ALWAYS_APART)
    between_sites = min(_SCATTERS_APART * typical.scatter, _BEYOND_ANY_SCATTER)
    if abs(gap) < max(_SMALLEST, within_site, between_sites):
        return None
    if "temp" in name_key(name):
        for conversion in _TEMPERATURES:
            converted = conversion.apply(values)
            found = magnitude_of(converted) if np.nanmedian(converted) > 0 else None
            if found and abs(found.size - typical.size) < max(spread, 0.15) and _is_as_wide(found, typical):
                return conversion
    is_remote = abs(gap) > _BEYOND_A_SHIFT * max(spread, 2**magnitude.width)
    if not (is_remote or _is_as_wide(magnitude, typical, max(_SAME_WIDTH, 0.3 * abs(gap)))):
        return None
    nearest = min(_FACTORS, key=lambda known: abs(math.log2(known.factor) - gap) - 0.1 * (not known.name))
    return nearest if abs(math.log2(nearest.factor) - gap) < _SAME_FACTOR else Conversion(float(f"{2**gap:.2g}"))


def _is_as_wide(magnitude: Magnitude, typical: Typical, within: float = _SAME_WIDTH) -> bool:
    """Returns whether the logarithms are spread as usual. A new unit keeps their spread, and a mere shift does not."""
    return all(abs(magnitude.width - width) <= within for width in typical.widths)


def into_range(name: str, values: np.ndarray, limits: tuple[float, float], unit: str) -> Conversion | None:
    """Returns a known conversion that brings nearly all values within a dictionary's range, if just one suggests
    itself.
    """
    known = [*_FACTORS, *(_TEMPERATURES if "temp" in name_key(name) else ())]
    fitting = [one for one in known if within(one.apply(values), limits).mean() >= _NEARLY_ALL]
    to_the_unit = [one for one in fitting if unit and one.name.casefold().endswith(f" to {unit.casefold()}")]
    fitting = to_the_unit or fitting
    return fitting[0] if len(fitting) == 1 else None


def between_units(ours: str, theirs: str) -> Conversion | None:
    return next((one for one in _FACTORS if one.name.casefold() == f"{ours} to {theirs}".casefold()), None)


def within(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return (values >= limits[0]) & (values <= limits[1])
