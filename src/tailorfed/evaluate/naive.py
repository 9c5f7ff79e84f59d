"""The naive answer, which ignores the inputs. Each client works it out from its training rows."""

from __future__ import annotations

import numpy as np

from tailorfed.data.federation import Federation


def naive_outputs(federation: Federation) -> np.ndarray:
    """Returns it for the test rows, as a model's outputs. A client without training rows answers as all together do."""
    train = federation.train
    schema = federation.schema
    answers = np.zeros((len(federation.clients), schema.outputs))
    has_rows = train.sizes > 0
    if has_rows.any():
        groups = (np.cumsum(has_rows) - 1)[train.owners]
        answers[has_rows] = schema.task.naive_outputs(train.y, groups, int(has_rows.sum()), schema.outputs)
        if not has_rows.all():
            answers[~has_rows] = schema.task.naive_outputs(train.y, np.zeros_like(groups), 1, schema.outputs)
    return answers[federation.test.owners]
