"""CUDA graphs. A step's kernels take less time than the Python that launches them, so a recording replays them."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import torch
from torch import Tensor

from tailorfed.execute.stacked.branches import Branches
from tailorfed.execute.step_graph import ends_close

_BRANCHES = 4

Work = Callable[[Branches | None], None]


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    """Returns the same streams each time, since cuBLAS keeps a workspace for each stream that it has seen."""
    return [torch.cuda.Stream(device) for _ in range(1 + _BRANCHES)]


class Captures:
    """Runs work that touches only memory which stays in place. What cannot be captured is simply called each time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()  # shared, since no graph leaves a result in it
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._has_failed = False

    def run(self, key: Hashable, work: Work, written: Iterable[Tensor]) -> None:
        """Runs work, and captures it when its `key` comes again. Work of one key must launch the same kernels."""
        if key in self._graphs:
            self._graphs[key].replay()
            return
        is_due = key in self._seen and not self._has_failed
        written = list(written) if is_due else []
        before = [tensor.clone() for tensor in written]
        work(None)
        self._seen.add(key)
        if is_due:
            try:
                self._graphs[key] = self._capture(work, written, before)
            except Exception:
                self._has_failed = True

    def _capture(self, work: Work, written: Sequence[Tensor], before: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        """Captures a graph, and keeps it only if it changes `before` as the work itself just did."""
        graph = self._record(work)
        expected = [tensor.clone() for tensor in written]
        try:
            torch._foreach_copy_(list(written), list(before))
            graph.replay()
            if not all(map(ends_close, before, expected, written)):
                raise ArithmeticError("a captured step gives other results than it does itself")
        finally:
            torch._foreach_copy_(list(written), expected)
        return graph

    def _record(self, work: Work) -> torch.cuda.CUDAGraph:
        trunk, *others = _streams(self._device)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(trunk), _undisturbed():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work(Branches(others) if others else None)
            finally:
                self._end(graph)
        return graph

    def _end(self, graph: torch.cuda.CUDAGraph) -> None:
        try:
            graph.capture_end()
        except Exception:
            # After a capture that CUDA broke off, PyTorch's allocator and random generator believe that it goes on.
            with suppress(Exception):
                end = getattr(torch._C, "_cuda_endAllocateToPool", None)  # PyTorch 2.6 has it under another name
                end = end or vars(torch._C)["_cuda_endAllocateCurrentStreamToPool"]
                end(torch.cuda.current_device(), self._pool)
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
            raise


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Guards a capture, which a wait for the GPU or the collection of an old graph would break. A wait raises early."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("error")
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield
