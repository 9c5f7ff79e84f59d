"""FedML's node similarity: how far a client's gradient and Hessian lie from those of all rows together.

    delta_i = |grad L_i - grad L|        sigma_i = the spectral norm of Hessian L_i - Hessian L

L is the mean loss over all rows, which is the mean of the L_i by rows. Models run in evaluation mode.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tailorfed.core.contract.context import StepContext
from tailorfed.core.steps.batch import Batch, Examples
from tailorfed.core.tensors.record import Net

ITERATIONS = 30  # of the power method, at most
_SETTLED = 1e-4
_ROWS_AT_ONCE = 256


def gradient_gaps(c: StepContext, net: Net, clients: Sequence[Examples], everyone: Examples) -> list[float]:
    def gradient(rows: Examples) -> Tensor:
        parts = zip(rows.x.split(_ROWS_AT_ONCE), rows.y.split(_ROWS_AT_ONCE), strict=True)
        return sum(len(y) / len(rows.y) * _gradient(c, net, x, y, twice=False)[0] for x, y in parts)  # type: ignore[return-value]

    pooled = gradient(everyone)
    return [float((gradient(rows) - pooled).norm()) for rows in clients]


def hessian_gaps(
    c: StepContext, net: Net, clients: Sequence[Examples], everyone: Examples, random: np.random.Generator
) -> list[float]:
    """Returns each client's sigma_i by power iteration, which approaches it from below."""
    pooled = _hessian(c, net, everyone)
    like = net.params.vector()
    gaps = []
    start = torch.from_numpy(random.standard_normal(len(like))).to(like)
    for rows in clients:
        local = _hessian(c, net, rows)
        vector = start / start.norm()
        gap = 0.0
        for _ in range(ITERATIONS):
            vector = local(vector) - pooled(vector)
            before = gap
            gap = float(vector.norm())
            if not gap - before > _SETTLED * gap:  # also where it is 0, or not a number
                break
            vector = vector / gap
        gaps.append(gap)
    return gaps


def _hessian(c: StepContext, net: Net, rows: Examples) -> Callable[[Tensor], Tensor]:
    """Returns a function that multiplies a vector by the Hessian, at the cost of one backward pass."""
    gradient, params = _gradient(c, net, rows.x, rows.y, twice=True)

    def times(vector: Tensor) -> Tensor:
        return _joined(torch.autograd.grad(gradient, params, vector, retain_graph=True, materialize_grads=True))

    return times


def _gradient(c: StepContext, net: Net, x: Tensor, y: Tensor, twice: bool) -> tuple[Tensor, list[Tensor]]:
    named = net.params.map(lambda tensor: tensor.detach().requires_grad_())
    params = list(named.values())
    # Fused attention and cuDNN's RNNs have no second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        outputs = c.model.run(named, net.buffers, x, train=False).outputs
        loss = c.loss(outputs, Batch(x, y, outputs.new_full((len(y),), 1 / len(y)), y.new_zeros(())))
        return _joined(torch.autograd.grad(loss, params, create_graph=twice, materialize_grads=True)), params


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
