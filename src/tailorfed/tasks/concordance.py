"""Harrell's C-index of many groups at once, in O(n log n)."""

from __future__ import annotations

import numpy as np


def concordance(
    risks: np.ndarray, times: np.ndarray, has_event: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each group's C-index (NaN without a comparable pair), and each row's part in its error.

    An event is compared with every row of its group that has a later time, or is censored at the same time. Equal
    risks count half. A pair counts by the product of its weights, which are 1 or more.
    """
    rows = len(risks)
    keys = groups.astype(np.int64) * 2 * rows + 2 * _ranks(times) + ~has_event
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    ranks = _ranks(risks)[order]
    is_event = has_event[order]
    group = groups[order]
    weights = weights[order]

    # Each row against the events that it outlived
    starts = np.searchsorted(group[is_event], group)
    ends = np.searchsorted(keys[is_event], keys)
    lower, comparable = _weigh_lower(ranks[is_event], weights[is_event], starts, ends, ranks)
    concordant = comparable - lower

    # Each event against those who outlived it
    starts = np.searchsorted(keys, keys[is_event], side="right")
    ends = np.searchsorted(group, group[is_event], side="right")
    lower, later = _weigh_lower(ranks, weights, starts, ends, ranks[is_event])
    concordant[is_event] += lower
    comparable[is_event] += later

    pairs = np.bincount(group, weights * comparable, count) / 2
    right = np.bincount(group, weights * concordant, count) / 2
    scores = np.divide(right, pairs, out=np.full(count, np.nan), where=pairs > 0.5)
    deviations = weights * (concordant - np.nan_to_num(scores)[group] * comparable)
    influences = np.zeros(rows)
    influences[order] = deviations / np.maximum(pairs, 1)[group]
    return scores, influences


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _weigh_lower(
    values: np.ndarray, weights: np.ndarray, starts: np.ndarray, ends: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each limit, the weight of those of `values[start:end]` that are lower, and the weight of them all.

    Equal values count half. It is a wavelet matrix: the values are partitioned by one bit after another, and each
    stretch follows the bits of its limit.
    """
    whole = _between(weights, starts, ends)
    lower = np.zeros(len(limits))
    for bit in reversed(range(int(max(values.max(initial=0), limits.max(initial=0))).bit_length())):
        is_zero = (values >> bit) & 1 == 0
        is_set = (limits >> bit) & 1 == 1
        lower += is_set * _between(weights * is_zero, starts, ends)
        zeros = np.append(0, np.cumsum(is_zero))
        starts, ends = (np.where(is_set, zeros[-1] + at - zeros[at], zeros[at]) for at in (starts, ends))
        values, weights = (np.concatenate([array[is_zero], array[~is_zero]]) for array in (values, weights))
    return lower + _between(weights, starts, ends) / 2, whole


def _between(weights: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    running = np.append(0.0, np.cumsum(weights))
    return running[ends] - running[starts]
