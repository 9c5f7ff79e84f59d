"""Choosing and starting an executor."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tailorfed.core.tensors.precision import exact_arithmetic
from tailorfed.errors import InputError
from tailorfed.execute.fast import FastExecutor
from tailorfed.execute.job import Executor
from tailorfed.execute.native.backend import NativeBackend
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.execute.stacked.backend import StackedBackend
from tailorfed.execute.threads import allowed_threads, allowing_threads


@contextmanager
def on_all_threads() -> Iterator[None]:
    """Gives PyTorch all allowed threads, for large work between rounds while the executor's threads are idle."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(before, allowed_threads()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"--device cannot be {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(
            f"--device {name} is not here: PyTorch {torch.__version__} sees {found} GPUs. Use --device cpu."
        )


@contextmanager
def _working_on(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    # Autograd would hand every backward pass to a thread of the GPU's own, which costs more than a small one takes.
    with torch.cuda.device(device), exact_arithmetic(device), torch.autograd.set_multithreading_enabled(False):
        yield


@contextmanager
def start_executor(kind: str, device: str = "cpu", threads: int | None = None) -> Iterator[Executor]:
    """Starts an executor, and closes it afterwards.

    Args:
        kind: "auto", "reference", or "stacked" for the GPU's backend on any device.
        device: The device to train on.
        threads: How many threads it may use. By default it takes as many as PyTorch does.
    """
    before = torch.get_num_threads()
    is_native = kind == "auto" and torch.device(device).type == "cpu"
    executor: Executor = ReferenceExecutor()
    if kind != "reference":
        executor = FastExecutor(NativeBackend(threads or before) if is_native else StackedBackend())
    # The native backend gives each core a client, and PyTorch's own threads would only compete with that.
    torch.set_num_threads(1 if is_native else threads or before)
    try:
        with allowing_threads(threads or before), _working_on(torch.device(device)):
            yield executor
    finally:
        executor.close()
        torch.set_num_threads(before)
