"""Finds groups of clients that are alike."""

from __future__ import annotations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from scipy.special import chdtrc

from tailorfed.diagnosis.server.evidence import TINY, Evidence

_MOST_FEATURES = 64
_MOST_IN_TREE = 1000  # the largest clients; the others join the nearest group
_MOST_GROUPS = 40
_REFINEMENTS = 5
_CLEAR_GAP = 3.5  # standard deviations; the halves of one normal distribution are 2.7 apart


def find_groups(evidence: Evidence, left_over: float) -> tuple[np.ndarray, bool]:
    """Returns each client's group, and whether the groups are clear rather than slices of a continuum.

    They are the fewest within which there is only noise, or the share `left_over` of the differences.
    """
    shifts, noise = (values[0] for values in evidence.shifts())
    weights = evidence.overlap[0, :, 0].astype(np.float64) + TINY
    kept = evidence.leading_features(_MOST_FEATURES)
    signal = np.maximum(evidence.pooled_shares()[kept], TINY)
    # A feature counts by how much of its variation among clients is real.
    reliability = signal / (signal + np.average(noise[:, kept], axis=0, weights=weights))
    points = shifts[:, kept] * reliability
    noise = noise[:, kept] * reliability**2
    freedom = noise.mean(axis=0).sum() ** 2 / ((noise.mean(axis=0) ** 2).sum() + TINY)
    freedom = max(1.0, freedom / evidence.tails.families[0][1])
    noise_of_all = weights @ noise.sum(axis=1) + TINY

    def scatter(groups: np.ndarray) -> tuple[float, float]:
        """Returns the scatter within the groups, and what noise alone would give."""
        seen = weights @ ((points - _centres(points, weights, groups)[groups]) ** 2).sum(axis=1)
        return seen, noise_of_all * (1 - (groups.max() + 1) / len(groups)) + TINY

    largest = np.argsort(-weights, kind="stable")[:_MOST_IN_TREE]
    tree = linkage(points[largest], "ward")
    whole = np.subtract(*scatter(np.zeros(len(points), int)))
    for count in range(2, min(len(largest), _MOST_GROUPS) + 1):
        first = np.unique(fcluster(tree, count, "maxclust"), return_inverse=True)[1]
        groups = _nearest(points, _centres(points[largest], weights[largest], first))
        for _ in range(_REFINEMENTS):
            groups = _nearest(points, _centres(points, weights, groups))
        seen, chance = scatter(groups)
        degrees = max(1.0, freedom * (len(groups) - count))
        if seen - chance <= left_over * whole or chdtrc(degrees, degrees * seen / chance) > 0.01:
            return groups, _are_clear(points, noise, weights, groups)
    return np.arange(len(points)), False


def _are_clear(points: np.ndarray, noise: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> bool:
    """Returns whether most clients have company, and most groups lie well apart from the nearest one."""
    sizes = np.bincount(groups)
    centres = _centres(points, weights, groups)
    if len(sizes) == 1 or 2 * np.count_nonzero(sizes == 1) > len(groups):
        return False
    gaps = squareform(pdist(centres)) + np.diag(np.full(len(sizes), np.inf))
    ratios = []
    for group, nearest in enumerate(gaps.argmin(axis=1)):
        both = np.isin(groups, [group, nearest])
        gap = gaps[group, nearest] + TINY
        line = (centres[group] - centres[nearest]) / gap
        scattered = np.maximum(((points[both] - centres[groups[both]]) @ line) ** 2, noise[both] @ line**2 / 2)
        ratios.append(gap / np.sqrt(np.average(scattered, weights=weights[both]) + TINY))
    return bool(np.median(np.array(ratios)[groups]) >= _CLEAR_GAP)


def _centres(points: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    belongs = (np.arange(groups.max() + 1)[:, None] == groups) * weights
    return belongs @ points / belongs.sum(axis=1, keepdims=True)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    closest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    return np.unique(closest, return_inverse=True)[1]
