"""The loop around a step's kernels: it gathers each batch, runs them, and writes per-row values back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tailorfed.execute.native.assembly import Function
from tailorfed.execute.native.expression import Buffer, Instruction, Kernel, Stored, TorchCall
from tailorfed.execute.native.kernels import write_kernel
from tailorfed.execute.native.memory import MemoryPlan

# The table that a run is given holds these addresses and numbers, then one key per batch.
X, Y, ENTRIES, ROWS, POSITIONS, COUNTS, DRAWN_WIDTH, KEYS = range(8)


@dataclass(frozen=True)
class Feeds:
    """The inputs that change from step to step."""

    batches: list[Sequence[Stored]]  # x, y, share and key of each
    entries: Stored | None  # the phase's per-row field


def write_program(plan: MemoryPlan, feeds: Feeds, changed: set[Buffer]) -> tuple[str, list[str | TorchCall]]:
    """The source, and what to call in turn. Each function takes (memory, table, first step, steps)."""
    groups: list[list[Kernel] | TorchCall] = [[]]
    for instruction in plan.instructions:
        _append(groups, instruction)
    if isinstance(groups[-1], TorchCall):
        groups.append([])
    kernels: dict[str, str] = {}  # equal kernels are compiled once
    sources, calls, declarations = [], list[str | TorchCall](), set[str]()
    for number, group in enumerate(groups):
        if isinstance(group, TorchCall):
            calls.append(group)
            continue
        driver = _Driver(plan, feeds, kernels)
        writes_back = feeds.entries is not None and feeds.entries.buffer in changed
        driver.write(group, gather=number == 0, scatter=writes_back and number == len(groups) - 1)
        calls.append(f"part{number}")
        signature = f"define void @part{number}(ptr %memory, ptr %table, i64 %first, i64 %steps) nounwind"
        sources.append(f"{signature} {{\n{driver.code.body()}\n}}")
        declarations |= driver.code.declarations
    sources += [f"define internal void {name}{text}" for text, name in kernels.items()]
    return "\n".join([*sorted(declarations), *sources]), calls


def _append(groups: list[list[Kernel] | TorchCall], instruction: Instruction) -> None:
    if isinstance(instruction, TorchCall):
        groups.append(instruction)
    elif isinstance(groups[-1], list):
        groups[-1].append(instruction)
    else:
        groups.append([instruction])


class _Driver:
    def __init__(self, plan: MemoryPlan, feeds: Feeds, kernels: dict[str, str]) -> None:
        self.plan, self.feeds, self.kernels = plan, feeds, kernels
        self.code = Function()
        self.code.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")

    def write(self, kernels: list[Kernel], gather: bool, scatter: bool) -> None:
        def one_step(index: str, _: object) -> None:
            step = self.code.emit(f"add i64 %first, {index}")
            count = self._read(self._table(COUNTS), step)
            if gather:
                self._gather(step, count)
            for kernel in kernels:
                self._call(kernel)
            if scatter:
                self.code.loop(count, lambda row, _: self._scatter(step, row))

        self.code.loop("%steps", one_step)

    def _call(self, kernel: Kernel) -> None:
        function, pointers = write_kernel(kernel)
        self.code.declarations |= function.declarations
        arguments = ", ".join(f"ptr %p{number}" for number in range(len(pointers)))
        # Without the attribute LLVM splits 512-bit vectors on most Intel processors.
        text = f'({arguments}) noinline nounwind "min-legal-vector-width"="512" {{\n{function.body()}\n}}'
        name = self.kernels.setdefault(text, f"@kernel{len(self.kernels)}")
        passed = [f"ptr {self._inside(buffer, offset)}" for buffer, offset in pointers]
        self.code.lines.append(f"call void {name}({', '.join(passed)})")

    def _inside(self, buffer: Buffer, offset: int = 0) -> str:
        return self.code.shift_pointer(
            "%memory", torch.uint8, self.plan.offsets[buffer] + offset * buffer.dtype.itemsize
        )

    def _read(self, array: str, index: int | str, kind: str = "i64") -> str:
        return self.code.emit(f"load {kind}, ptr {self.code.shift_pointer(array, torch.int64, index)}")

    def _table(self, slot: int) -> str:
        return self._read("%table", slot, "ptr")

    def _drawn(self, array: int, step: str, batch: int, row: str) -> str:
        emit = self.code.emit
        line = emit(f"add i64 {emit(f'mul i64 {step}, {len(self.feeds.batches)}')}, {batch}")
        start = emit(f"mul i64 {line}, {self._read('%table', DRAWN_WIDTH)}")
        return self._read(self._table(array), emit(f"add i64 {start}, {row}"))

    def _row(self, base: str, row: str, stored: Stored) -> str:
        return self.code.shift_pointer(base, torch.uint8, self.code.emit(f"mul i64 {row}, {_row_bytes(stored)}"))

    def _copy_row(self, target: str, source: str, stored: Stored) -> None:
        arguments = f"ptr {target}, ptr {source}, i64 {_row_bytes(stored)}, i1 false"
        self.code.lines.append(f"call void @llvm.memcpy.p0.p0.i64({arguments})")

    def _gather(self, step: str, count: str) -> None:
        for number, (_, _, _, key) in enumerate(self.feeds.batches):
            value = self.code.emit(f"add i64 {self._read('%table', KEYS + number)}, {step}")
            self.code.lines.append(f"store i64 {value}, ptr {self._inside(key.buffer)}")
        self.code.loop(self.feeds.batches[0][0].shape[0], lambda row, _: self._gather_row(step, count, row))

    def _gather_row(self, step: str, count: str, row: str) -> None:
        code = self.code
        is_real = code.emit(f"icmp ult i64 {row}, {count}")
        drawn_row = code.emit(f"select i1 {is_real}, i64 {row}, i64 0")  # padding repeats the first row
        weight = code.emit(f"fdiv double 1.0, {code.emit(f'sitofp i64 {count} to double')}")
        weight = code.emit(f"select i1 {is_real}, double {weight}, double 0.0")
        for number, (x, y, share, _) in enumerate(self.feeds.batches):
            source_row = self._drawn(ROWS, step, number, drawn_row)
            for slot, stored in ((X, x), (Y, y)):
                source = self._row(self._table(slot), source_row, stored)
                self._copy_row(self._row(self._inside(stored.buffer), row, stored), source, stored)
            value = code.cast(code.splat(weight, torch.float64, 1), share.buffer.dtype)
            code.store(self._row(self._inside(share.buffer), row, share), value)
        if entries := self.feeds.entries:
            source = self._row(self._table(ENTRIES), self._drawn(POSITIONS, step, 0, drawn_row), entries)
            self._copy_row(self._row(self._inside(entries.buffer), row, entries), source, entries)

    def _scatter(self, step: str, row: str) -> None:
        entries = self.feeds.entries
        assert entries
        target = self._row(self._table(ENTRIES), self._drawn(POSITIONS, step, 0, row), entries)
        self._copy_row(target, self._row(self._inside(entries.buffer), row, entries), entries)


def _row_bytes(stored: Stored) -> int:
    return stored.buffer.bytes // stored.shape[0]
