"""A test of whether recent inputs come from another distribution than earlier ones. It reads no labels."""

from __future__ import annotations

import numpy as np

from tailorfed.streams.detectors.series import inflation, levels_and_spreads, squared_distances, standardized

_SHUFFLES = (30, 200, 3769)  # in stages, since a few show that most windows are ordinary
_ORDINARY = 3  # shuffles that are as extreme as the rows themselves


def shift_p_value(reference: np.ndarray, recent: np.ndarray, random: np.random.Generator) -> float:
    """Returns a permutation p-value of the MMD and of the one column that moved most, with Bonferroni's correction.

    Shuffling treats rows as independent, so the observed statistics are first divided by their `inflation`.
    """
    pooled = np.concatenate([reference, recent])
    z = standardized(pooled, pooled).astype(np.float32)
    distances = squared_distances(z, z)
    kernel = np.exp(-distances / max(distances.mean(), 1e-9))
    columns = levels_and_spreads(z)
    sides = np.repeat(np.array([-1 / len(reference), 1 / len(recent)], np.float32), [len(reference), len(recent)])

    def squared_mmd(sides: np.ndarray) -> np.ndarray:
        return ((sides @ kernel) * sides).sum(axis=-1)

    inflations = inflation(columns[: len(reference)])
    mmd = squared_mmd(sides) / inflations.max()
    column = (np.square(sides @ columns) / inflations).max()
    as_extreme = np.zeros(2)
    done = 0
    for count in _SHUFFLES:
        shuffled = random.permuted(np.tile(sides, (count, 1)), axis=1)
        as_extreme += [(squared_mmd(shuffled) >= mmd).sum(), (np.square(shuffled @ columns).max(1) >= column).sum()]
        done += count
        if as_extreme.min() >= _ORDINARY:
            break
    return min(1.0, 2 * (as_extreme.min() + 1) / (done + 1))
