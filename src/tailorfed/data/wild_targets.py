"""Clips the few target values that lie far from all of a client's others, as typing errors and wrong units do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data.federation import Federation
from tailorfed.data.phrases import counted, some_of

_GAP = 10  # times as far from the median as any ordinary value. A real tail, however long, has no such gap.
_FEWEST_ORDINARY = 10  # different values; among fewer, gaps say little
_FEW = (3, 6)  # A small client may have 3 outliers, and a larger one 6.
_ROWS_FOR_EACH = 12
_MOST_WILD_SHARE = 0.02


def tamed(y: np.ndarray) -> np.ndarray:
    """Returns one client's targets with the outliers moved to the edge of the other values."""
    if len(y) <= _FEWEST_ORDINARY:
        return y
    distance = np.abs(y.astype(np.float64) - np.median(y))
    ordered = np.sort(distance)
    few = int(np.clip(len(y) // _ROWS_FOR_EACH, *_FEW))
    most = min(max(few, int(_MOST_WILD_SHARE * len(y))), len(y) - _FEWEST_ORDINARY)
    largest = ordered[-most - 1 :]
    for edge in largest[:-1][largest[1:] > _GAP * largest[:-1]]:
        ordinary = y[distance <= edge]
        if len(np.unique(ordinary)) >= _FEWEST_ORDINARY:
            return y.clip(ordinary.min(), ordinary.max())
    return y


def without_wild_targets(federation: Federation) -> Federation:
    """Clips each client's training and validation targets, by its own rows alone. Test rows stay as they are."""
    if not federation.schema.task.is_least_squares:
        return federation
    federation = _with_warning_of_test_rows(federation)
    train = federation.train
    val = federation.val
    train_y = train.y.copy()
    val_y = val.y.copy()
    names = []
    count = 0
    for client, name in enumerate(federation.clients):
        before = np.concatenate([train.y[train.of(client)], val.y[val.of(client)]])
        after = tamed(before)
        if after is not before:
            train_y[train.of(client)], val_y[val.of(client)] = np.split(after, [len(train.y[train.of(client)])])
            names.append(name)
            count += int((after != before).sum())
    if not names:
        return federation
    warning = (
        f"{counted(count, 'value')} of {federation.schema.target!r} at {some_of(names)} lay over {_GAP} times as far "
        "out as any other there. Training takes the nearest ordinary value instead. Check for a typing error."
    )
    warnings = (*federation.warnings, warning)
    return replace(federation, train=replace(train, y=train_y), val=replace(val, y=val_y), warnings=warnings)


def _with_warning_of_test_rows(federation: Federation) -> Federation:
    parts = (federation.test, federation.train, federation.val)
    names = []
    for client, name in enumerate(federation.clients):
        targets = np.concatenate([part.y[part.of(client)] for part in parts])
        if (tamed(targets) != targets)[: len(federation.test.y[federation.test.of(client)])].any():
            names.append(name)
    if not names:
        return federation
    warning = (
        f"Test rows at {some_of(names)} have values of {federation.schema.target!r} over {_GAP} times as far out as "
        "any other there, which make every method's error large. Check for a typing error."
    )
    return replace(federation, warnings=(*federation.warnings, warning))
