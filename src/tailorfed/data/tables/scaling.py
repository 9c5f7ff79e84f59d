"""How to scale a column of numbers, judged from its histogram so that a few wild values do not flatten the rest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data.tables.encoder import Scaling
from tailorfed.data.tables.groups import Groups, bin_edges
from tailorfed.data.tables.summary import ColumnSummary

_FENCE = 1.5  # times the range of the middle nine tenths, beyond that range
_HEAVY_TAIL = 8  # how many times longer than the other a tail must be


def histogram(column: ColumnSummary) -> Groups:
    """One group for each bin, in the order of their values. Loose rows are taken to be like their bin's others."""
    known, loose = column.groups.pool(column.groups.key), column.loose.pool(column.loose.key)
    near, far = bin_edges(loose.key)
    one_whole_number = (np.abs(far - near) <= 1) & (column.tallies.fractions == 0)
    mean, variance = np.where(one_whole_number, near, (near + far) / 2), np.zeros(len(near))
    _, here, there = np.intersect1d(loose.key, known.key, return_indices=True)
    mean[here], variance[here] = known.x_mean[there], known.xx[there] / known.count[there]
    both = Groups.join([known, replace(loose, x_mean=mean, xx=variance * loose.count)])
    bins = both.pool(both.key)
    return bins.select(np.argsort(bins.key))


def exact_moments(column: ColumnSummary) -> Groups:
    return Groups.join([column.groups, column.rest]).whole()


def choose_scalings(column: ColumnSummary) -> tuple[Scaling, ...]:
    """Nothing for a constant. A long tail adds a logarithmic input, in which the bulk is spread out."""
    bins = histogram(column)
    if not len(bins.key):
        return ()
    fenced = _within_fences(bins)
    linear = _standardizing(exact_moments(column) if np.array_equal(fenced.x_mean, bins.x_mean) else fenced)
    if linear is None:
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
