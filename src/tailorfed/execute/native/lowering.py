"""Lowers a traced graph to a list of fused kernels and calls to PyTorch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tailorfed.execute.native.convolution import with_pooled_backward
from tailorfed.execute.native.expression import (
    CHANNELS_LAST,
    Buffer,
    Instruction,
    Stored,
    TorchCall,
)
from tailorfed.execute.native.rules import RULES
from tailorfed.execute.native.terms import Builder, Term
from tailorfed.execute.trace import Graph, Node, UntraceableError, Value, substitute

_DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)


@dataclass(frozen=True)
class Lowered:
    instructions: list[Instruction]
    inputs: list[Stored]
    updates: dict[Buffer, Buffer]  # an input that the step changes -> its next value, in the same layout


def lower(graph: Graph, row_inputs: Sequence[int]) -> Lowered:
    """Lowers a graph whose output `i` is the next value of input `i`. `row_inputs` are fed by rows and stay dense."""
    builder = Builder()
    graph = with_pooled_backward(graph)
    uses = Counter([*(value for node in graph.nodes for value in node.operands), *graph.outputs])
    terms: dict[Value, Term] = {}
    orders: list[Sequence[int]] = []
    for number, value in enumerate(graph.inputs):
        channels_last = len(value.shape) == 4 and number not in row_inputs  # as convolutions like their filters
        orders.append(CHANNELS_LAST if channels_last else list(range(len(value.shape))))
        terms[_checked(value)] = builder.fresh(value.shape, value.dtype, orders[-1])

    def term_of(value: Value) -> Term:
        if value not in terms:
            assert value.constant is not None
            terms[value] = builder.constant(_checked(value).constant)  # type: ignore[arg-type]
        return terms[value]

    for node in graph.nodes:
        for result, term in zip(node.results, _lower_node(builder, node, term_of), strict=True):
            if result is not None and uses[result]:
                assert term is not None and (term.shape, term.dtype) == (result.shape, result.dtype), node.op
                terms[result] = term.cheap() if uses[result] > 1 else term

    inputs = [terms[value].in_memory() for value in graph.inputs]
    taken = {stored.buffer for stored in inputs}
    updates = {}
    for old, order, value in zip(inputs, orders, graph.outputs, strict=False):
        new = term_of(value)
        if new.expression != old.load:
            if not _fills_its_buffer(new, order) or new.load.buffer in taken:
                new = new.copy(order)
            updates[old.buffer] = new.in_memory().buffer
            taken.add(updates[old.buffer])
    return Lowered(_needed(builder.instructions, set(updates.values())), inputs, updates)


def _checked(value: Value) -> Value:
    if value.dtype not in _DTYPES:
        raise UntraceableError(f"it uses tensors of {value.dtype}")
    return value


def _lower_node(builder: Builder, node: Node, term_of: Any) -> Sequence[Term | None]:
    results = [_checked(result) for result in node.results if result]
    if not node.operands:  # such as arange: it gives the same every time
        made = node.op(*node.args, **node.kwargs)
        return [builder.constant(made)]
    args, kwargs = substitute((node.args, node.kwargs), Value, term_of)
    rule = RULES.get(node.op if isinstance(node.op, str) else node.op._schema.name.removeprefix("aten::"))
    if rule and all(0 not in value.shape for value in (*node.operands, *results)):
        lowered = rule(results[0], *args, **kwargs)
        if lowered is not NotImplemented:
            return [lowered] if isinstance(lowered, Term) else lowered
    return _call_torch(builder, node, args, kwargs)


def _call_torch(builder: Builder, node: Node, args: Any, kwargs: Any) -> list[Term | None]:
    reads: list[Buffer] = []

    def in_memory(term: Term) -> Stored:
        # Some backward operations assume that their operands share one layout, so each gets a standard one.
        name = node.op.name()
        is_image = len(term.shape) == 4 and ("convolution" in name or "max_pool2d" in name)
        is_transposed = name.endswith("mm") and term.transpose().is_laid_out(range(len(term.shape)))
        order = CHANNELS_LAST if is_image else range(len(term.shape))
        stored = (term if is_transposed else term.laid_out(order)).in_memory()
        reads.append(stored.buffer)
        return stored

    args, kwargs = substitute((args, kwargs), Term, in_memory)
    if node.op.name() == "aten::index.Tensor" and any(buffer.dtype == torch.bool for buffer in reads):
        raise UntraceableError("it selects entries with a mask, so shapes depend on the data")
    # A trial on zeros shows the layout that PyTorch gives the results, which saves rearranging them at each step.
    trial_args, trial_kwargs = substitute((args, kwargs), Stored, _trial_operand)
    trial = node.op(*trial_args, **trial_kwargs)
    terms: list[Term | None] = []
    for result, tensor in zip(node.results, trial if isinstance(trial, list | tuple) else [trial], strict=True):
        if result is None:
            terms.append(None)
        else:
            order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
            terms.append(builder.fresh(result.shape, result.dtype, order))
    results = tuple(term.in_memory() if term else None for term in terms)
    builder.instructions.append(TorchCall(node.op, args, kwargs, reads, results))
    return terms


def _trial_operand(stored: Stored) -> Tensor:
    known = stored.buffer.constant
    memory = torch.zeros(stored.buffer.size, dtype=stored.buffer.dtype) if known is None else known.flatten().clone()
    return view_of(memory, stored)


def view_of(memory: Tensor, stored: Stored) -> Tensor:
    """Returns the tensor that `stored` describes, given the memory of its buffer."""
    # PyTorch reads a layout from the strides even of axes with one entry, which are 0 here.
    whole = max((size * stride for size, stride in zip(stored.shape, stored.load.strides, strict=True)), default=1)
    strides = [stride or (max(whole, 1) if axis == 0 else 1) for axis, stride in enumerate(stored.load.strides)]
    return memory.as_strided(stored.shape, strides, memory.storage_offset() + stored.load.offset)


def _fills_its_buffer(term: Term, order: Sequence[int]) -> bool:
    buffer = term.load.buffer if term.is_laid_out(order) else None
    return buffer is not None and buffer.constant is None and buffer.size == math.prod(term.shape)


def _needed(instructions: list[Instruction], wanted: set[Buffer]) -> list[Instruction]:
    kept = []
    for instruction in reversed(instructions):
        if not wanted.isdisjoint(instruction.writes):
            kept.append(instruction)
            wanted.update(instruction.reads)
    return kept[::-1]
