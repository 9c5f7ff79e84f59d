"""`c.grad` for the layers on one side of a cut."""

from __future__ import annotations

import torch
from torch import Tensor

from tailorfed.core.contract.context import StepContext
from tailorfed.core.tensors.record import Net
from tailorfed.core.tensors.weights import Weights


class HalfPass:
    """Making one runs the layers forward. Then come `backward`, once the outputs' slopes are known, and `result`."""

    def __init__(self, c: StepContext, net: Net, inputs: Tensor, key: Tensor) -> None:
        self._training = c.training
        self._net = net
        self._inputs = inputs
        self._params = net.params.map(lambda tensor: tensor.detach().requires_grad_())
        with torch.enable_grad():
            run = c.model.run(self._params, net.buffers, inputs, train=True, key=key)
        self.outputs = run.outputs
        self._buffers = run.buffers

    def backward(self, slopes: Tensor) -> Tensor | None:
        """Returns the slopes of the inputs, if they require them."""
        wanted = [*self._params.values(), *[self._inputs] * self._inputs.requires_grad]
        if self.outputs.requires_grad:
            found = list(torch.autograd.grad(self.outputs, wanted, slopes, materialize_grads=True))
        else:
            found = list(map(torch.zeros_like, wanted))
        self._gradient = Weights(dict(zip(self._params, found, strict=False)))
        return found[-1] if self._inputs.requires_grad else None

    @property
    def square(self) -> Tensor:
        return self._gradient.dot(self._gradient)

    def result(self, other_square: Tensor | None = None) -> tuple[Weights, Net]:
        """Returns this side's gradient. Clipping goes by the whole gradient, so it needs the other side's `square`."""
        gradient = self._gradient
        training = self._training
        if other_square is not None:
            gradient = training.clipped(gradient, self.square + other_square)
        if training.gradient_decay:
            gradient += training.gradient_decay * self._net.params
        return gradient, self._net.but(buffers=self._buffers)
