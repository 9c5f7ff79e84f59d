"""Divides a model's outputs among its outcomes, and says what an export gives of each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.data.schema import Outcome, Schema
from tailorfed.tasks import Task


@dataclass(frozen=True)
class Head:
    """One outcome. The names of its outputs end in `suffix`, which is empty if it is the only one."""

    suffix: str
    task: Task
    target: Schema | Outcome
    outputs: slice

    def values(self, outputs: Tensor) -> Tensor:
        """Returns its probabilities or its decoded values, from all outputs of the module that is exported."""
        outputs = outputs[:, self.outputs]
        if self.task.has_classes:
            return outputs.softmax(dim=1)
        if self.suffix or not self.task.is_least_squares:
            return self.task.decode(outputs, self.target)
        return outputs.clamp(min=0) if self.target.never_negative else outputs  # `Result.model` gives the user's units

    def columns(self) -> tuple[dict[str, int], int]:
        """Returns the columns of `predict` that are columns of `values`, with their places, and the number of values.

        A script cannot run the task's code, so they are found by trying it on made-up outputs.
        """
        width = self.outputs.stop - self.outputs.start
        outputs = torch.randn(8, width, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        values = self.task.decode(outputs, self.target).numpy()
        found = {}
        for name, column in self.task.prediction_columns(values, self.target, self.target.classes).items():
            column = np.asarray(column)
            if column.dtype.kind == "f" and column.ndim == 1:
                is_same = (values == column[:, None]).all(axis=0)
                if is_same.any():
                    found[name] = int(is_same.argmax())
        return found, values.shape[1]


def heads_of(schema: Schema) -> list[Head]:
    if not schema.outcomes:
        return [Head("", schema.task.unweighted, schema, slice(0, schema.outputs))]
    heads = []
    start = 0
    for outcome in schema.outcomes:
        assert outcome.task is not None
        end = start + outcome.task.outputs(outcome)
        heads.append(Head(f"_{outcome.target}", outcome.task, outcome, slice(start, end)))
        start = end
    return heads
