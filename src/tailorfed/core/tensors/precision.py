"""Arithmetic on a GPU that is as exact as a CPU's, and the same in every run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def overriding(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Changes one of PyTorch's global settings within this context."""
    before = getattr(owner, name)
    if before != value:
        setattr(owner, name, value)
    try:
        yield
    finally:
        if getattr(owner, name) != before:
            setattr(owner, name, before)


@contextmanager
def exact_arithmetic(device: torch.device | str) -> Iterator[None]:
    """Turns off cuDNN's rounding to TF32 and its summing in any order, within this context."""
    with ExitStack() as stack:
        if torch.device(device).type == "cuda":
            cudnn: Any = torch.backends.cudnn
            _turn_tf32_off(stack)
            stack.enter_context(overriding(cudnn, "deterministic", True))
            stack.enter_context(overriding(cudnn, "benchmark", False))
            # The fused kernels for attention sum in any order too, and hide their dropout from a trace.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


def _turn_tf32_off(stack: ExitStack) -> None:
    cudnn: Any = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # before PyTorch 2.9 there are only the older switches
        stack.enter_context(overriding(cudnn, "allow_tf32", False))
        stack.enter_context(overriding(torch.backends.cuda.matmul, "allow_tf32", False))
        return
    kinds = [kind for kind in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul) if _is_rounded(kind)]
    for kind in kinds:
        stack.callback(setattr, kind, "fp32_precision", "tf32")
    # The older switch must agree with the newer ones, or `cudnn.flags` in a user's module raises.
    with suppress(RuntimeError):  # it cannot be read where the caller has made them disagree
        stack.enter_context(overriding(cudnn, "allow_tf32", False))
    for kind in filter(_is_rounded, kinds):
        kind.fp32_precision = "ieee"


def _is_rounded(kind: Any) -> bool:
    return bool(kind.fp32_precision == "tf32")
