"""Means that a few bad clients cannot move far. Every client counts the same, since nobody can check its row count.

Norm clipping: Sun et al., arXiv:1911.07963. Median and trimmed mean, entry by entry: Yin et al., arXiv:1803.01498.
"""

from __future__ import annotations

import math

import numpy as np

from tailorfed.core.planning.protection import Protection
from tailorfed.core.tensors.record import Record
from tailorfed.privacy.vectors import Vectors, clipped


def robust_mean(protection: Protection, vectors: Vectors, replies: np.ndarray, down: Record) -> Record:
    """Returns the replies [clients, size] combined by the protection's rule. `down` is what they answer."""
    if protection.rule == "median":
        return vectors.reply(_trimmed(replies, len(replies)))
    if protection.rule == "trimmed-mean":
        return vectors.reply(_trimmed(replies, max(math.ceil(protection.trim * len(replies) - 1e-9), 1)))
    sent = vectors.of_one(down)
    is_trained = vectors.trained(protection.untrained)
    updates = (replies - sent) * is_trained
    longest = protection.max_update or float(np.median(np.linalg.norm(updates, axis=1)))
    mean = sent + clipped(updates, longest).mean(axis=0)
    # Counters and batch norm's statistics have other scales, and would decide the length.
    mean[~is_trained] = _trimmed(replies[:, ~is_trained], len(replies))
    return vectors.reply(mean)


def _trimmed(values: np.ndarray, cut: int) -> np.ndarray:
    """Returns the mean without the `cut` least and greatest values. At the most, that leaves the median."""
    cut = min(cut, (len(values) - 1) // 2)
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)
