"""How clients train, whatever the method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from tailorfed.core.record import Net, Record
from tailorfed.core.weights import Weights

_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8
_PLAIN_OVER_ADAM = 15


@dataclass(frozen=True)
class Training:
    lr: float
    batch_size: int
    epochs: int = 1
    steps: int | None = None  # a fixed number of steps a round, in place of epochs
    optimizer: Literal["sgd", "adam"] = "sgd"
    weight_decay: float = 0.0
    seed: int = 0
    clip: float = 0.0  # the longest that a loss's gradient may be; 0 for no limit

    @property
    def plain_lr(self) -> float:
        """A size for steps that bypass the optimizer. Adam's own is far too small for them."""
        return self.lr if self.optimizer == "sgd" else _PLAIN_OVER_ADAM * self.lr

    def fresh_moments(self, params: Weights) -> Record:
        if self.optimizer == "sgd":
            return Record()
        zeros = params.map(torch.zeros_like)
        return Record(first=zeros, second=zeros, count=params.map(lambda tensor: tensor.new_zeros(())))

    def clipped(self, gradient: Weights, squared_length: Tensor) -> Weights:
        """`squared_length` is the whole gradient's, of which this may be a part."""
        return gradient * (self.clip / squared_length.sqrt().clamp_min(self.clip))

    def descend(self, net: Net, gradient: Weights, lr: float) -> Net:
        """One optimizer step on the parameters that `gradient` names."""
        if self.optimizer == "sgd":
            direction = gradient
            moments = net.moments
        else:
            old = net.moments
            first = (1 - _BETA_1) * gradient + _BETA_1 * old.first.only(gradient)
            second = (1 - _BETA_2) * gradient * gradient + _BETA_2 * old.second.only(gradient)
            count = old.count.only(gradient) + 1
            direction = first.map(_adam_direction, second, count)
            moments = Record(first=old.first | first, second=old.second | second, count=old.count | count)
        moved = direction.map(lambda change, weight: _moved(weight, change, lr), net.params)
        return Net(params=net.params | moved, buffers=net.buffers, moments=moments)


def _moved(weight: Tensor, change: Tensor, lr: float | Tensor) -> Tensor:
    return weight - lr * change if isinstance(lr, Tensor) else torch.add(weight, change, alpha=-lr)


def _adam_direction(first: Tensor, second: Tensor, count: Tensor) -> Tensor:
    return first * (1 / (1 - _BETA_1**count)) / ((second * (1 / (1 - _BETA_2**count))).sqrt() + _EPSILON)
