"""How to scale a column of numbers, judged from its histogram so that a few wild values do not flatten the rest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data.tables.encoder import Scaling
from tailorfed.data.tables.summary import MISSING_BIN, Groups

_FENCE = 1.5  # times the range of the middle nine tenths, beyond that range
_HEAVY_TAIL = 8  # how many times longer than the other a tail must be
_PLACEHOLDERS = (-99999, -9999, -999, -99, 999, 9999, 99999, 999999)


def histogram(groups: Groups) -> Groups:
    """One group for each bin, in the order of their values."""
    present = groups.select(groups.key != MISSING_BIN)
    bins = present.pool(present.key)
    return bins.select(np.argsort(bins.key))


def choose_scalings(bins: Groups) -> tuple[Scaling, ...]:
    """Nothing for a constant. A long tail adds a logarithmic input, in which the bulk is spread out."""
    if not len(bins.key) or (linear := _standardizing(_within_fences(bins))) is None:
        return ()
    low, middle, high = _quantiles(bins, 0.05, 0.5, 0.95)
    shorter, longer = sorted((middle - low, high - middle))
    if len(bins.key) < 16 or bins.count.sum() < 50 or longer < _HEAVY_TAIL * shorter:
        return (linear,)
    sized = bins.select(bins.key != 0)
    sizes = replace(sized, x_mean=np.abs(sized.x_mean)).select(np.argsort(np.abs(sized.key), kind="stable"))
    knee = max(_quantiles(sizes, 0.1)[0], 1e-100)
    bent = replace(bins, x_mean=np.arcsinh(bins.x_mean / knee), xx=bins.xx / (knee**2 + bins.x_mean**2))
    logarithmic = _standardizing(bent, knee)
    return (linear,) if logarithmic is None else (linear, logarithmic)


def placeholder(bins: Groups) -> int | None:
    """A value such as -999, far from all others, that probably stands for a missing one."""
    if len(bins.key) < 8:
        return None
    for end, rest in ((0, bins.x_mean[1:]), (-1, bins.x_mean[:-1])):
        value = bins.x_mean[end]
        if value in _PLACEHOLDERS and bins.xx[end] == 0 and np.abs(rest - value).min() > 0.5 * np.ptp(rest):
            return int(value)
    return None


def _standardizing(bins: Groups, knee: float | None = None) -> Scaling | None:
    whole = bins.whole()
    center, scale = float(whole.x_mean[0]), float(np.sqrt(whole.xx[0] / whole.count[0]))
    return Scaling(center=center, scale=scale, knee=knee) if scale > 1e-15 * abs(center) else None


def _within_fences(bins: Groups) -> Groups:
    low, high = _quantiles(bins, 0.05, 0.95)
    spread = high - low
    if spread == 0:  # nearly all rows have one value, so the others set the scale
        others = bins.x_mean != low
        if not others.any():
            return bins
        spread = float(
            np.quantile(np.abs(bins.x_mean[others] - low), 0.5, weights=bins.count[others], method="inverted_cdf")
        )
    fenced = np.clip(bins.x_mean, low - _FENCE * spread, high + _FENCE * spread)
    return replace(bins, x_mean=fenced, xx=np.where(fenced == bins.x_mean, bins.xx, 0.0))


def _quantiles(bins: Groups, *shares: float) -> list[float]:
    """As if each bin's values were spread evenly about their mean."""
    ends = np.cumsum(bins.count)
    ranks = np.array(shares) * ends[-1]
    at = np.minimum(np.searchsorted(ends, ranks), len(ends) - 1)
    within = 1 - (ends[at] - ranks) / bins.count[at]
    return (bins.x_mean[at] + (2 * within - 1) * np.sqrt(3 * bins.xx[at] / bins.count[at])).tolist()
