"""Splits windows so that the training, validation and test windows have no sample in common.

The windows of one client and one class are laid in a line and cut into blocks, one for each split. After a block,
those that overlap its last window are given up. Windows of different classes or clients never overlap.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from tailorfed.data.examples import Target
from tailorfed.data.owners import Owners
from tailorfed.data.signals.timeline import changes
from tailorfed.data.split.shares import GIVEN_UP, TEST, TRAIN, VAL

Blocks = list[tuple[int, float]]  # each one's split, and its share of the windows


@dataclass(frozen=True)
class BlockSplit:
    starts: np.ndarray  # each window's first sample, ascending
    window: int
    owners: Owners
    target: Target
    in_time_order: bool

    def __call__(self, seed: int, val_share: float, test_share: float) -> np.ndarray:
        classes = self.target.classes or ("",)
        labels = self.target.values if self.target.classes else np.zeros(len(self.starts), dtype=np.int64)
        groups = self.owners.index * len(classes) + labels
        order = np.argsort(groups, kind="stable")
        shares = {TRAIN: 1 - val_share - test_share, TEST: test_share, VAL: val_share}  # who is served first
        wanted = [(part, share) for part, share in shares.items() if share]
        split = np.empty(len(order), dtype=np.int8)
        for rows in np.split(order, np.flatnonzero(changes(groups[order]))[1:]):
            starts = self.starts[rows]
            room = len(_last_apart(starts, self.window, len(wanted) + 1))
            blocks = sorted(wanted[:room])
            if not self.in_time_order:
                key = (seed, self.owners.names[self.owners.index[rows[0]]], classes[labels[rows[0]]])
                blocks = _shuffled(blocks, room > len(wanted), key)
            split[rows] = _cut(starts, self.window, blocks)
        return split


def marked_split(marks: np.ndarray, starts: np.ndarray, window: int) -> np.ndarray:
    """Returns each window's mark, where all its samples have the same one."""
    spell = np.cumsum(changes(marks))
    return np.where(spell[starts] == spell[starts + window - 1], marks[starts], GIVEN_UP).astype(np.int8)


def _last_apart(starts: np.ndarray, window: int, most: int) -> list[int]:
    """Returns up to `most` windows that do not overlap, each as late as it can be."""
    found = [len(starts) - 1]
    while len(found) < most and (before := np.searchsorted(starts, starts[found[0]] - window, side="right")):
        found.insert(0, int(before) - 1)
    return found


def _shuffled(blocks: Blocks, has_room: bool, key: tuple[int, str, str]) -> Blocks:
    """Orders the blocks at random. Where there is room, training goes on both sides of the held-out blocks."""
    digest = hashlib.blake2b(repr(key).encode(errors="surrogatepass"), digest_size=16).digest()
    rng = np.random.default_rng(int.from_bytes(digest))
    if not has_room or len(blocks) == 1:
        return [blocks[place] for place in rng.permutation(len(blocks))]
    (_, share), *held_out = blocks
    before = share * rng.uniform(0.01, 0.99)
    return [(TRAIN, before), *(held_out[place] for place in rng.permutation(len(held_out))), (TRAIN, share - before)]


def _cut(starts: np.ndarray, window: int, blocks: Blocks) -> np.ndarray:
    """Assigns the windows to the blocks. Every block gets at least one, which `_last_apart` leaves room for."""
    latest = _last_apart(starts, window, len(blocks))
    ends = np.cumsum([share for _, share in blocks])
    kept = len(starts)
    for _ in range(2):  # the shares are of the windows that are kept, and the first pass counts those
        split = np.full(len(starts), GIVEN_UP, dtype=np.int8)
        first = dealt = 0
        for (part, _), end, limit in zip(blocks, ends / ends[-1], latest, strict=True):
            size = max(int(end * kept + 0.5) - dealt, 1)
            last = limit if limit == latest[-1] else min(first + size - 1, limit)
            split[first : last + 1] = part
            dealt += last + 1 - first
            first = int(np.searchsorted(starts, starts[last] + window))
        kept = dealt
    return split
