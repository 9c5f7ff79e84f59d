"""Public rows for a simulation that was given none."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.core import keys
from tailorfed.data.federation import Federation, Rows
from tailorfed.runtime.holdings import PublicRows

_SHARE = 0.1
_MOST_ROWS = 5000


def set_aside(federation: Federation, seed: int) -> tuple[Federation, PublicRows]:
    """The federation without a random part of its training rows, and that part. Every client keeps its first row."""
    train = federation.train
    spare = np.setdiff1d(np.arange(len(train)), train.offsets)
    count = min(round(_SHARE * len(train)), _MOST_ROWS, len(spare))
    is_public = np.zeros(len(train), bool)
    is_public[keys.generator(seed, "public").choice(spare, count, replace=False)] = True
    offsets = train.offsets - np.concatenate([[0], np.cumsum(is_public)])[train.offsets]
    kept = Rows(train.x[~is_public], train.y[~is_public], offsets)
    return replace(federation, train=kept), (train.x[is_public], train.y[is_public])
