"""A compiled step, and running it over a client's batches."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.batch import Examples
from tailorfed.core.phase import Draws
from tailorfed.execute.native.driver import Feeds, write_program
from tailorfed.execute.native.expression import Buffer, Stored, TorchCall
from tailorfed.execute.native.lowering import lower, view_of
from tailorfed.execute.native.machine import compile_source
from tailorfed.execute.native.memory import plan_memory
from tailorfed.execute.trace import Graph, substitute


class Program:
    """The graph's inputs are the work, then what the step only reads, then x, y, share and key of each batch.

    Its outputs are the next work. Input number `entries`, if any, is the phase's per-row field.
    """

    def __init__(self, graph: Graph, batches: int, entries: int | None) -> None:
        first_fed = len(graph.inputs) - 4 * batches
        lowered = lower(graph, [*range(first_fed, len(graph.inputs)), *([] if entries is None else [entries])])
        self._plan = plan_memory(lowered)
        self._entries = entries
        self._state = lowered.inputs[:first_fed]
        fed = [lowered.inputs[start : start + 4] for start in range(first_fed, len(graph.inputs), 4)]
        feeds = Feeds(list(fed), None if entries is None else lowered.inputs[entries])
        source, calls = write_program(self._plan, feeds, set(lowered.updates))
        self._machine_code = compile_source(source)
        self._calls = [self._machine_code.function(call) if isinstance(call, str) else call for call in calls]
        buffers = {number: stored.buffer for number, stored in enumerate(self._state) if number != entries}
        self._written = [number for number, buffer in buffers.items() if buffer in lowered.updates]
        self._read = [number for number, buffer in buffers.items() if buffer in self._plan.read]
        self._per_thread = threading.local()

    def run(
        self, state: Sequence[Tensor], examples: Examples, draws: Draws, subset: np.ndarray | None, steps: range
    ) -> list[Tensor]:
        """The state after `steps`. The tensors given are not changed."""
        if not hasattr(self._per_thread, "memory"):
            self._prepare_thread()
        local, result = self._per_thread, list(state)
        for number in self._read:
            local.state[number].copy_(state[number])
        entries_address = 0
        if self._entries is not None:
            result[self._entries] = state[self._entries].clone(memory_format=torch.contiguous_format)
            entries_address = result[self._entries].data_ptr()
        positions = draws.positions
        rows = positions if subset is None else np.ascontiguousarray(subset[positions], np.int64)
        arrays = [array.ctypes.data for array in (rows, positions, draws.counts)]
        addresses = [examples.x.data_ptr(), examples.y.data_ptr(), entries_address, *arrays]
        table = np.array([*addresses, positions.shape[2], *draws.keys], np.int64)
        memory, table_address = local.memory.data_ptr(), table.ctypes.data
        if len(local.calls) == 1:
            local.calls[0](memory, table_address, steps.start, len(steps))
        else:
            with torch.inference_mode():
                for step in steps:
                    for call in local.calls:
                        call(memory, table_address, step, 1)
        for number in self._written:
            result[number] = local.state[number].clone(memory_format=torch.contiguous_format)
        return result

    def _prepare_thread(self) -> None:
        memory = torch.zeros(self._plan.bytes, dtype=torch.uint8)

        def flat(buffer: Buffer) -> Tensor:
            start = self._plan.offsets[buffer]
            return memory[start : start + buffer.bytes].view(buffer.dtype)

        def view(stored: Stored) -> Tensor:
            return view_of(flat(stored.buffer), stored)

        for buffer in self._plan.offsets:
            if buffer.constant is not None:
                flat(buffer).copy_(buffer.constant.flatten())
        local = self._per_thread
        local.state = [view(stored) for stored in self._state]
        local.calls = [_bound(call, view) if isinstance(call, TorchCall) else call for call in self._calls]
        local.memory = memory


def _bound(call: TorchCall, view: Callable[[Stored], Tensor]) -> Callable[..., None]:
    args, kwargs, targets = substitute((call.args, call.kwargs, call.results), Stored, view)

    def run(*_: Any) -> None:
        results = call.op(*args, **kwargs)
        for target, result in zip(targets, [results] if isinstance(results, Tensor) else results, strict=True):
            if target is not None:
                target.copy_(result)

    return run
