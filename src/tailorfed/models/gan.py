"""A small conditional GAN for rows of any shape, made to learn from a few hundred of them.

It draws only from the generator that it is given, and trains on the CPU, so that its result does not depend on the
device or on other threads.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tailorfed.core.tensors.weights import Weights

_NOISE = 16
_HIDDEN = 96
_BATCH = 64
_LR = 2e-3
_BETA_1 = 0.5
_BETA_2 = 0.99
_JITTER = 0.3  # of the rows' spread, on real and made rows alike: with so few, D would otherwise learn them by heart
_MEMORY = 0.1  # the share of the steps over which G's weights are averaged


def train_gan(x: Tensor, y: Tensor, classes: int, steps: int, random: np.random.Generator) -> Weights:
    """Trains the GAN and returns the generator's weights. Rare classes are oversampled to be as common as the rest."""
    device = x.device
    table = torch.cat([y[:, None].to(x), x.flatten(1)], dim=1).cpu()
    table = table[np.lexsort(table.numpy().T)]  # whoever sent them, and in whatever order
    x = table[:, 1:]
    y = table[:, 0].long()
    center = x.mean(dim=0)
    spread = (x - center).square().mean().sqrt().clamp(min=1e-6)
    real = (x - center) / spread
    width = x.shape[1]
    chance = 1 / y.bincount()[y].double().numpy()

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal(shape, np.float32)).to(x.dtype)

    def layers(inputs: int, outputs: int) -> Weights:
        sizes = {"first": (_HIDDEN, inputs), "second": (_HIDDEN, _HIDDEN), "last": (outputs, _HIDDEN)}
        weights = {name: normal(*size) / math.sqrt(size[1]) for name, size in sizes.items()}
        biases = {f"{name}_bias": x.new_zeros(size[0]) for name, size in sizes.items()}
        return Weights(weights | biases | {"labels": normal(classes, _HIDDEN)})

    g = _Player(layers(_NOISE, width))
    d = _Player(layers(width, classes))
    averaged = g.vector.detach().clone()
    with torch.enable_grad():
        for step in range(1, steps + 1):
            rows = torch.from_numpy(random.choice(len(y), _BATCH, p=chance / chance.sum()))
            labels = y[rows].repeat(2)
            made = _network(g.weights(), normal(_BATCH, _NOISE), y[rows])
            both = torch.cat([real[rows], made]) + _JITTER * normal(2 * _BATCH, width)
            of_real, of_made = _network(d.weights(), both, labels).gather(1, labels[:, None]).chunk(2)
            d_loss = functional.softplus(-of_real).mean() + functional.softplus(of_made).mean()
            (d_slope,) = torch.autograd.grad(d_loss, d.vector, retain_graph=True)
            (g_slope,) = torch.autograd.grad(functional.softplus(-of_made).mean(), g.vector)
            d.descend(d_slope, step)
            g.descend(g_slope, step)
            averaged.lerp_(g.vector.detach(), 1 / max(_MEMORY * step, 1))
    final = g.weights(averaged)
    in_units = {"last": final["last"] * spread, "last_bias": final["last_bias"] * spread + center}
    return (final | in_units | {"least": x.amin(dim=0), "most": x.amax(dim=0)}).map(lambda tensor: tensor.to(device))


def generate(weights: Weights, labels: Tensor, random: np.random.Generator) -> Tensor:
    """Returns a flat row for each label, within the range that each value had in the real rows."""
    noise = torch.from_numpy(random.standard_normal((len(labels), _NOISE))).to(weights["first"])
    return _network(weights, noise, labels).clamp(weights["least"], weights["most"])


def _network(weights: Weights, inputs: Tensor, labels: Tensor) -> Tensor:
    """Runs G or D, which both have two hidden layers. The first layer also reads the label."""
    hidden = functional.linear(inputs, weights["first"], weights["first_bias"]) + weights["labels"][labels]
    hidden = functional.linear(functional.silu(hidden), weights["second"], weights["second_bias"])
    return functional.linear(functional.silu(hidden), weights["last"], weights["last_bias"])


class _Player:
    """A network's weights as one vector, under Adam. Importing `torch.optim`'s takes longer than a small GAN trains."""

    def __init__(self, initial: Weights) -> None:
        self._shapes = {name: tensor.shape for name, tensor in initial.items()}
        self.vector = initial.vector().requires_grad_()
        self._first = torch.zeros_like(self.vector)
        self._second = torch.zeros_like(self.vector)

    def weights(self, vector: Tensor | None = None) -> Weights:
        parts = (self.vector if vector is None else vector).split([shape.numel() for shape in self._shapes.values()])
        return Weights(
            {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}
        )

    def descend(self, slope: Tensor, step: int) -> None:
        self._first.lerp_(slope, 1 - _BETA_1)
        self._second.lerp_(slope.square(), 1 - _BETA_2)
        scale = (self._second / (1 - _BETA_2**step)).sqrt_().add_(1e-8)
        self.vector.detach().addcdiv_(self._first, scale, value=-_LR / (1 - _BETA_1**step))
