"""Counting the arithmetic of a step, for the simulated clock and for budgets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

_LEFT_FACTOR = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}


class _Counter(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    def __init__(self) -> None:
        super().__init__()
        self.operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in _LEFT_FACTOR:
            self.operations += 2 * result.numel() * args[_LEFT_FACTOR[name]].shape[-1]
        elif name == "convolution":
            self.operations += _convolution(args[0], args[1], result, transposed=args[6])
        elif name == "convolution_backward":  # as much again for the input's gradient, and for the weight's
            self.operations += sum(args[10][:2]) * _convolution(args[1], args[2], args[0], transposed=args[7])
        elif torch.Tag.pointwise in func.tags and isinstance(result, Tensor) and result.is_floating_point():
            self.operations += result.numel()
        return result


def _convolution(given: Tensor, weight: Tensor, result: Tensor, transposed: bool) -> int:
    return 2 * (given if transposed else result).numel() * weight.shape[1:].numel()


def count_operations(action: Callable[[], object]) -> int:
    """Counts two operations for each multiplication in a matrix product or convolution, and one for other entries."""
    fused: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]  # their recurrent layers hide the products
    before = [backend.enabled for backend in fused]
    try:
        for backend in fused:
            backend.enabled = False
        with sdpa_kernel(SDPBackend.MATH), _Counter() as counter:
            action()
    finally:
        for backend, enabled in zip(fused, before, strict=True):
            backend.enabled = enabled
    return int(counter.operations)
