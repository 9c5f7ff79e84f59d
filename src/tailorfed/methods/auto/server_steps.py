"""The server's optimizer for a candidate's shared weights, which are [fits, weights]."""

from __future__ import annotations

import torch
from torch import Tensor

from tailorfed.core.tensors.record import Record
from tailorfed.methods.auto.candidates import Candidate

# What the running means keep of their past.
_SQUARES = 0.95
_AVERAGING = 0.8
_FLOOR = 0.1  # of the typical change: weights that move less than that take steps in proportion


def fresh(first: Tensor, fits: int) -> Record:
    shared = first.expand(fits, -1).contiguous()
    return Record(shared=shared, average=shared, momentum=torch.zeros_like(shared), squares=torch.zeros_like(shared))


def stepped(state: Record, mean: Tensor, candidate: Candidate, is_trained: Tensor, round: int) -> Record:
    """Returns the state after a step of FedAvgM, or of FedAdam (Reddi et al., arXiv:2003.00295).

    Its `average` smooths the weights, and is what is scored.
    """
    change = (mean - state.shared) * is_trained
    momentum = candidate.momentum * state.momentum + change
    squares = state.squares
    step = momentum
    if candidate.adam_lr:
        squares = _SQUARES * squares + (1 - _SQUARES) * change.square()
        scale = squares.sqrt() + _FLOOR * squares.mean(dim=1, keepdim=True).sqrt() + 1e-12
        unbiased = (1 - _SQUARES**round) ** 0.5 * (1 - candidate.momentum) / (1 - candidate.momentum**round)
        step = candidate.adam_lr * unbiased * momentum / scale
    shared = torch.where(is_trained, state.shared + step, mean)
    average = shared.lerp(state.average, min(_AVERAGING, (round - 1) / (round + 3)))
    return Record(shared=shared, average=average, momentum=momentum, squares=squares)
