"""Checks that an exported file answers as the package does."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from tailorfed.data.schema import Schema
from tailorfed.export.description import Description, typed_labels
from tailorfed.export.heads import Head, heads_of
from tailorfed.export.made_up_rows import ROWS, MadeUpRows
from tailorfed.export.standalone.runtimes import Arrays, load_model, model_inputs

_TOLERANCE = 1e-3  # of a probability, or of the target's spread; float32 sums in another order stay far below it
_ROUNDING = 1e-5  # relative, for a target that is large beside its spread


def verify(content: bytes, module: nn.Module, schema: Schema, description: Description, rows: MadeUpRows) -> None:
    """Raises ValueError if the exported `content` answers differently from `module` on the made-up rows."""
    runner = load_model(content, description)
    for count in (ROWS, 1):
        with torch.no_grad():
            outputs = module(rows.x[:count].clone()).reshape(count, schema.outputs).double()
        found = runner(model_inputs(rows.values, description, slice(count)))
        for head in heads_of(schema):
            values = head.values(outputs).numpy()
            tolerance = _TOLERANCE * (1 if "times" in description else head.target.target_scale)
            if head.task.has_classes:
                _compare(found[f"probabilities{head.suffix}"], values, _TOLERANCE, "probabilities")
                _check_labels(found, head)
            elif f"outputs{head.suffix}" in found:
                _compare(found[f"outputs{head.suffix}"], values, tolerance, "outputs")
            else:
                _compare(found[f"prediction{head.suffix}"], values[:, 0], tolerance, "predictions")


def _compare(found: np.ndarray, expected: np.ndarray, tolerance: float, what: str) -> None:
    if found.shape != expected.shape:
        raise ValueError(f"its {what} have the shape {found.shape}, not {expected.shape}")
    if not np.isfinite(expected).any() and len(expected) > 1:
        raise ValueError("it gives no finite answer on made-up rows, so the export cannot be checked")
    if not np.allclose(found, expected, rtol=_ROUNDING, atol=tolerance, equal_nan=True):
        gap = np.abs(found - expected).max()
        raise ValueError(f"on made-up rows the exported {what} differ from the model's by up to {gap:.2g}")


def _check_labels(found: Arrays, head: Head) -> None:
    if f"class_index{head.suffix}" in found:
        chosen = found[f"class_index{head.suffix}"]
    else:
        number_of = {label: number for number, label in enumerate(typed_labels(head.target)[1])}
        chosen = np.array([number_of[label] for label in found[f"prediction{head.suffix}"].tolist()])
    probabilities = found[f"probabilities{head.suffix}"]
    if (probabilities[np.arange(len(chosen)), chosen] < probabilities.max(axis=1) - _TOLERANCE).any():
        raise ValueError("on made-up rows the exported prediction is not the likeliest class")
