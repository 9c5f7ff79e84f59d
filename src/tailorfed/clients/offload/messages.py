"""What a device and its edge say to each other during one job.

    begin     phase, cut, weights of the edge's layers   ->
    forward   activations, key                           -> outputs
    backward  slopes (dLoss/doutputs)                    -> slopes (dLoss/dactivations), square
    clip      square                                     ->
    rows      x, y, counts, keys                         ->
    end                                                  -> weights

A split takes forward, backward and, if gradients are clipped, clip for each gradient; `square` is the squared length
of a side's part of it. Handing over everything takes rows, for as many steps at a time as fit in a few megabytes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.phase import Phase
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.models.offloading.placement import ROWS_BYTES

Call: TypeAlias = Callable[[str, Record], Record]
NO_CUT = -1  # as `cut`: the edge runs every layer. Otherwise it is the cut's number among the model's.


class Form(NamedTuple):
    shape: tuple[int | range, ...]  # a range is the sizes that an axis may have
    dtype: torch.dtype


NUMBER = Form((), torch.int64)


class NotFiniteError(ValueError):
    pass


def checked(message: Any, device: torch.device, /, **forms: Form | Mapping[str, Tensor]) -> Record:
    """Returns the message on `device`, after checking that it has just these fields and forms, and is finite."""
    if not isinstance(message, Record) or vars(message).keys() != forms.keys():
        raise ValueError(f"the message must have the fields {list(forms)}")
    fields: dict[str, Any] = {}
    for name, form in forms.items():
        value = getattr(message, name)
        if isinstance(form, Form):
            fields[name] = _tensor(name, value, form, device)
        elif isinstance(value, Weights) and value.keys() == form.keys():
            like = {key: Form(tuple(tensor.shape), tensor.dtype) for key, tensor in form.items()}
            fields[name] = Weights({key: _tensor(key, value[key], like[key], device) for key in like})
        else:
            raise ValueError(f"the message's {name!r} must be weights with the names {list(form)}")
    return Record(**fields)


def _tensor(name: str, value: Any, form: Form, device: torch.device) -> Tensor:
    sizes = [size if isinstance(size, range) else range(size, size + 1) for size in form.shape]
    fits = isinstance(value, Tensor) and value.dtype == form.dtype and value.dim() == len(sizes)
    if not fits or not all(size in allowed for size, allowed in zip(value.shape, sizes, strict=True)):
        raise ValueError(f"the message's {name!r} must be a tensor of {form.dtype} with the shape {list(form.shape)}")
    if not value.isfinite().all():
        raise NotFiniteError(f"the message's {name!r} is not finite")
    return value.detach().to(device)


def number_type(model: Architecture) -> torch.dtype:
    return next(tensor.dtype for name, tensor in model.initial.items() if name in model.trainable)


def batch_size(phase: Phase, training: Training) -> int:
    return phase.batch_size or training.batch_size


def step_bytes(model: Architecture, phase: Phase, training: Training) -> int:
    """Returns the most bytes that one step takes in a message of rows."""
    return phase.batches * (batch_size(phase, training) * (model.example[0].nbytes + 8) + 8) + 8


def steps_a_message(model: Architecture, phase: Phase, training: Training) -> int:
    return max(ROWS_BYTES // step_bytes(model, phase, training), 1)
