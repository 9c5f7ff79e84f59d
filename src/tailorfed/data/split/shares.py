"""Divides each client's rows into training, validation and test rows."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from tailorfed.data.owners import Owners, first_rows, number_in_order, positions_within

TRAIN = 0
VAL = 1
TEST = 2
GIVEN_UP = -1  # a row or window that would tie one split to another
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), VAL),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "hold-out"), TEST),
}
FEWEST_ROWS_TO_HOLD_OUT = 3
FEWEST_PEOPLE_TO_HOLD_OUT = 2
_ROWS_FOR_A_STRATUM = 20  # on average. Smaller strata would move many rows to another split when rows are appended


def held_out_sizes(
    sizes: np.ndarray, val_share: float, test_share: float, fewest: int = FEWEST_ROWS_TO_HOLD_OUT
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of validation and test rows, or people, for clients of these sizes.

    Each client keeps at least one to train on.
    """
    spare = np.where(sizes >= fewest, sizes - 1, 0)
    test = np.minimum(np.maximum(np.floor(sizes * test_share + 0.5), test_share > 0), spare)
    val = np.minimum(np.floor(sizes * val_share + 0.5), spare - test)
    return val.astype(np.int64), test.astype(np.int64)


def text_keys(texts: Iterable[str]) -> np.ndarray:
    """Returns a uint64 hash of each text, the same on every machine."""
    digests = (hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def mixed(keys: np.ndarray) -> np.ndarray:
    """Applies the output function of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def random_keys(owners: Owners, seed: int) -> np.ndarray:
    """Returns SplitMix64 of each row's position in its client, seeded only by the seed and the client's name."""
    states = text_keys(f"{seed}:{name}" for name in owners.names)
    counters = positions_within(owners.index).astype(np.uint64) + np.uint64(1)
    return mixed(states[owners.index] + counters * np.uint64(0x9E3779B97F4A7C15))


def stratified(owners: Owners, keys: np.ndarray, labels: np.ndarray, *, always: bool = False) -> np.ndarray:
    """Returns sort keys that spread each label evenly over its client's order, in the clients that have a rare one.

    With `always`, it need not be rare. Rows of one label keep the order of their `keys`, so appended rows move
    only those next to a split's edge.
    """
    strata = number_in_order(owners.index, labels)
    firsts = first_rows(strata)
    rank = positions_within(strata, np.lexsort((keys, strata)))
    phase = mixed(keys[firsts] + np.uint64(1)) / 2.0**64  # so that the odd rows of every label are held out by chance
    quantile = (rank + phase[strata]) / np.bincount(strata)[strata]
    clients = owners.index[firsts]
    sizes = owners.sizes
    label_counts = np.bincount(clients, minlength=len(sizes))
    has_few_labels = label_counts <= np.maximum(2, sizes // _ROWS_FOR_A_STRATUM)
    is_rare = np.bincount(strata) < 0.5 * sizes[clients] / label_counts[clients]  # under half of an even share
    has_rare_label = np.bincount(clients, is_rare, len(sizes)) > 0
    return np.where((has_few_labels & (has_rare_label | always))[owners.index], quantile, keys / 2.0**64)


def hold_out_last(
    owners: Owners, keys: np.ndarray, val_share: float, test_share: float, fewest: int = FEWEST_ROWS_TO_HOLD_OUT
) -> np.ndarray:
    """Returns TRAIN, VAL or TEST for each row. In each client, the rows with the largest `keys` are held out."""
    sizes = owners.sizes
    rows_after = sizes[owners.index] - 1 - positions_within(owners.index, np.lexsort((keys, owners.index)))
    val, test = held_out_sizes(sizes, val_share, test_share, fewest)
    split = np.full(len(owners.index), TRAIN, dtype=np.int8)
    split[rows_after < (val + test)[owners.index]] = VAL
    split[rows_after < test[owners.index]] = TEST
    return split


def draw_split(
    owners: Owners, *, seed: int, val_share: float, test_share: float, time: np.ndarray | None = None
) -> np.ndarray:
    """Splits rows that are independent: it shuffles them, or puts them in time order, and holds out the last."""
    return hold_out_last(owners, random_keys(owners, seed) if time is None else time, val_share, test_share)


def grouped_rows(owners: Owners, split: np.ndarray, time: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns for TRAIN, VAL and TEST the row numbers, client by client, and the offset of each client."""
    order = np.argsort(owners.index, kind="stable") if time is None else np.lexsort((time, owners.index))
    parts = []
    for part in (TRAIN, VAL, TEST):
        rows = order[split[order] == part]
        sizes = np.bincount(owners.index[rows], minlength=len(owners.names))
        parts.append((rows, np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)))
    return parts
