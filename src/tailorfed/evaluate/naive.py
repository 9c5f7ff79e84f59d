"""The naive answer, which ignores the inputs: each client's class shares or mean, from its training rows."""

from __future__ import annotations

import numpy as np

from tailorfed.data.federation import Federation
from tailorfed.evaluate.metrics import group_means

_UNSEEN_ROWS = 0.5  # shared by the classes that a client has not seen, so that its log loss stays finite


def naive_outputs(federation: Federation) -> np.ndarray:
    """For the test rows, as a model's outputs. A client without training rows answers as all together do."""
    train = federation.train
    schema = federation.schema
    count = len(federation.clients)
    if schema.task == "regression":
        y = train.y.reshape(-1).astype(np.float64)
        means = np.where(train.sizes > 0, group_means(y, train.owners, count), y.mean() if len(y) else 0)
        return means[federation.test.owners, None]
    classes = schema.outputs
    rows = np.bincount(train.owners * classes + train.y, minlength=count * classes).reshape(count, classes)
    rows[train.sizes == 0] = rows.sum(axis=0)
    unseen = np.maximum((rows == 0).sum(axis=1, keepdims=True), 1)
    rows = np.where(rows > 0, rows, _UNSEEN_ROWS / unseen)
    return np.log(rows / rows.sum(axis=1, keepdims=True))[federation.test.owners]
