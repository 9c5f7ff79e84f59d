"""Train, validation and test rows for each client. Nothing here sees a label."""

from __future__ import annotations

import hashlib

import numpy as np

from tailorfed.data.owners import Owners, positions_within

TRAIN, VAL, TEST = 0, 1, 2
GIVEN_UP = -1  # a window that would share samples with another split
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), VAL),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "hold-out"), TEST),
}
FEWEST_ROWS_TO_HOLD_OUT = 3


def held_out_sizes(sizes: np.ndarray, val_share: float, test_share: float) -> tuple[np.ndarray, np.ndarray]:
    """How many validation and test rows clients of these sizes get. Each keeps at least one training row."""
    spare = np.where(sizes >= FEWEST_ROWS_TO_HOLD_OUT, sizes - 1, 0)
    test = np.minimum(np.maximum(np.floor(sizes * test_share + 0.5), test_share > 0), spare)
    val = np.minimum(np.floor(sizes * val_share + 0.5), spare - test)
    return val.astype(np.int64), test.astype(np.int64)


def _random_keys(owners: Owners, seed: int) -> np.ndarray:
    """SplitMix64 of each row's position in its client, from a state that only the seed and the client's name set."""
    digests = b"".join(
        hashlib.blake2b(f"{seed}:{name}".encode(errors="surrogatepass"), digest_size=8).digest()
        for name in owners.names
    )
    counters = positions_within(owners.index).astype(np.uint64) + np.uint64(1)
    keys = np.frombuffer(digests, dtype="<u8")[owners.index] + counters * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def draw_split(
    owners: Owners, *, seed: int, val_share: float, test_share: float, time: np.ndarray | None = None
) -> np.ndarray:
    """TRAIN, VAL or TEST for each row. Each client's rows are shuffled, or put in time order, and the last held out."""
    keys = _random_keys(owners, seed) if time is None else time
    sizes = owners.sizes
    rows_after = sizes[owners.index] - 1 - positions_within(owners.index, np.lexsort((keys, owners.index)))
    val, test = held_out_sizes(sizes, val_share, test_share)
    split = np.full(len(owners.index), TRAIN, dtype=np.int8)
    split[rows_after < (val + test)[owners.index]] = VAL
    split[rows_after < test[owners.index]] = TEST
    return split


def grouped_rows(owners: Owners, split: np.ndarray, time: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """For TRAIN, VAL and TEST: the row numbers, client by client, and the offset at which each client starts."""
    order = np.argsort(owners.index, kind="stable") if time is None else np.lexsort((time, owners.index))
    parts = []
    for part in (TRAIN, VAL, TEST):
        rows = order[split[order] == part]
        sizes = np.bincount(owners.index[rows], minlength=len(owners.names))
        parts.append((rows, np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)))
    return parts
