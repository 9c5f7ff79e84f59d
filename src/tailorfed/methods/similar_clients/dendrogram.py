"""Agglomerative clustering of a few thousand vectors at most, with a cut that needs no tuning."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_MOST_GROUPS = 50  # that the automatic cut tries
_LEAST_SILHOUETTE = 0.4  # clients that differ only by chance or in size reach 0.2 to 0.35


def distances_between(first: Tensor, second: Tensor, distance: str) -> Tensor:
    if distance == "cosine":
        return (1 - functional.normalize(first) @ functional.normalize(second).T).clamp(min=0)
    centre = second.mean(dim=0)  # after the shift, the products lose less to rounding
    return torch.cdist(first - centre, second - centre, p=1 if distance == "l1" else 2)


def cluster(points: Tensor, distance: str, linkage: str, threshold: float | None) -> np.ndarray:
    """Returns each point's group, from 0. Without a threshold it takes the cut of best mean silhouette, if good."""
    from scipy.cluster import hierarchy  # slow to import, and needed once in a run

    best = np.zeros(len(points), np.int64)
    best_width = _LEAST_SILHOUETTE
    if len(points) < 2:
        return best
    upper = np.triu(distances_between(points, points, distance).double().numpy(force=True), 1)
    tree = hierarchy.linkage(upper[np.triu_indices(len(points), 1)], linkage)
    if threshold is not None:
        return hierarchy.fcluster(tree, threshold, "distance").astype(np.int64) - 1
    distances = upper + upper.T
    for count in range(2, min(len(points) - 1, _MOST_GROUPS) + 1):
        groups = hierarchy.fcluster(tree, count, "maxclust").astype(np.int64) - 1
        if groups.any() and (width := mean_silhouette(distances, groups)) > best_width:
            best = groups
            best_width = width
    return best


def mean_silhouette(distances: np.ndarray, groups: np.ndarray) -> float:
    """Returns how much nearer points are to their group than to the next, from -1 to 1. A point alone counts as 0."""
    points = np.arange(len(groups))
    sizes = np.bincount(groups)
    sums = distances @ np.eye(len(sizes))[groups]
    inside = sums[points, groups] / np.maximum(sizes[groups] - 1, 1)
    sums[points, groups] = np.inf
    outside = (sums / sizes).min(axis=1)
    widths = (outside - inside) / np.maximum(np.maximum(inside, outside), np.finfo(float).tiny)
    return float(np.where(sizes[groups] > 1, widths, 0).mean())
