"""The loops of one kernel: entrywise maps, reductions, and matrix products tiled to fit the registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from tailorfed.execute.native.assembly import Function, Vector
from tailorfed.execute.native.expression import (
    Apply,
    Buffer,
    Expression,
    Kernel,
    Literal,
    Load,
    Product,
    loads,
    map_loads,
    product_in,
)
from tailorfed.execute.native.machine import vector_unit
from tailorfed.execute.native.terms import is_dot_form

Position = dict[int, tuple[str, int]]  # axis -> (a run-time index, plus a constant)
Body = Callable[[Position, list[Vector]], Sequence[Vector] | None]
Steps = tuple[int, int]  # an operand's strides along the two axes below
_DEPTH = -1  # this and the next are the axes that a product sums over
_LINE = -2


class KernelCode(NamedTuple):
    function: Function
    pointers: list[tuple[Buffer, int]]  # its arguments %p0, %p1, ...: a buffer and an offset in it


def write_kernel(kernel: Kernel) -> KernelCode:
    writer = _Writer(_simplified(kernel))
    writer.write()
    return KernelCode(writer.code, list(writer.pointers))


def _simplified(kernel: Kernel) -> Kernel:
    """Returns the kernel with its axes from slowest to fastest, and neighbours merged where every operand allows it."""
    operands = [kernel.out, *loads(kernel.expression)]
    axes = [axis for axis, size in enumerate(kernel.shape) if size > 1]
    guide = kernel.out
    if kernel.reduction:
        guide = max(operands, key=lambda load: (sum(load.strides[axis] > 0 for axis in axes), load.buffer is not None))
    groups: list[tuple[int, int]] = []  # (size, the axis whose strides it has)
    for axis in sorted(axes, key=lambda axis: -guide.strides[axis] if guide.strides[axis] else -math.inf):
        size = kernel.shape[axis]
        if groups and all(load.strides[groups[-1][1]] == size * load.strides[axis] for load in operands):
            size *= groups.pop()[0]
        groups.append((size, axis))

    def narrowed(load: Load) -> Load:
        return replace(load, strides=tuple(load.strides[axis] for _, axis in groups) or (0,))

    shape = tuple(size for size, _ in groups) or (1,)
    return Kernel(shape, narrowed(kernel.out), map_loads(kernel.expression, narrowed), kernel.reduction)


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.code = Function()
        self.pointers: dict[tuple[Buffer, int], str] = {}
        self._numbers: dict[tuple[Load, int], Vector] = {}
        self._inner = len(kernel.shape) - 1
        self._product = product = product_in(kernel.expression)
        self._sizes = dict(enumerate(kernel.shape)) | ({_DEPTH: product.depth, _LINE: product.lines} if product else {})
        vector_bytes, self._registers = vector_unit()
        self._lanes = vector_bytes // max(kernel.expression.dtype.itemsize, 4)

    def write(self) -> None:
        product = self._product
        if self.kernel.reduction:
            self._write_reduction(self.kernel.reduction)
        elif product is None:
            self._nest(range(self._inner), {}, lambda at, _: self._write_row(at))
        elif product is self.kernel.expression and is_dot_form(product):
            self._write_dots(product)
        else:
            self._write_tiles(product)

    # Loops

    def _nest(self, axes: Sequence[int], at: Position, body: Body, carried: Sequence[Vector] = ()) -> list[Vector]:
        if not axes:
            return list(body(at, list(carried)) or ())

        def inside(index: str, values: list[Vector]) -> list[Vector]:
            return self._nest(axes[1:], at | {axes[0]: (index, 0)}, body, values)

        return self.code.loop(self._sizes[axes[0]], inside, carried)

    def _whole_blocks(
        self, axis: int, count: int, block: int, at: Position, body: Body, carried: Sequence[Vector] = ()
    ) -> list[Vector]:
        def inside(index: str, values: list[Vector]) -> Sequence[Vector] | None:
            return body(at | {axis: (self.code.emit(f"mul nuw nsw i64 {index}, {block}"), 0)}, values)

        return self.code.loop(count, inside, carried) if count else list(carried)

    def _blocks(self, axis: int | None, block: int, at: Position, body: Callable[[Position, int], None]) -> None:
        """Calls `body(start, size)` for blocks along an axis. The last block may be short."""
        if axis is None:
            return body(at, 1)
        count, rest = divmod(self.kernel.shape[axis], block)
        self._whole_blocks(axis, count, block, at, lambda start, _: body(start, block))
        return body(at | {axis: ("0", count * block)}, rest) if rest else None

    # Values

    def _place(self, load: Load, at: Position, steps: Steps = (0, 0)) -> tuple[str, int]:
        """Returns a load's index as a run-time part and a constant."""
        moving = "0"
        fixed = 0
        for axis, (index, constant) in at.items():
            stride = steps[-1 - axis] if axis < 0 else load.strides[axis]
            fixed += constant * stride
            if stride and index != "0":
                scaled = index if stride == 1 else self.code.emit(f"mul nuw nsw i64 {index}, {stride}")
                moving = scaled if moving == "0" else self.code.emit(f"add nuw nsw i64 {moving}, {scaled}")
        return moving, fixed

    def _address(self, load: Load, at: Position, steps: Steps = (0, 0)) -> str:
        assert load.buffer
        pointer = self.pointers.setdefault((load.buffer, load.offset), f"%p{len(self.pointers)}")
        for part in self._place(load, at, steps):
            pointer = self.code.shift_pointer(pointer, load.dtype, part)
        return pointer

    def _load(self, load: Load, at: Position, width: int) -> Vector:
        code = self.code
        stride = load.strides[self._inner]
        if load.buffer is None:
            moving, fixed = self._place(load, at)
            start = code.splat(code.emit(f"add i64 {moving}, {fixed + load.offset}"), torch.int64, width)
            return code.apply("add", [start, code.arange(stride, width)])
        if any(load.strides):
            return code.load(self._address(load, at), load.dtype, stride, width)
        if (load, width) not in self._numbers:
            code.entry, code.lines = code.lines, code.entry
            self._numbers[load, width] = code.load(self._address(load, {}), load.dtype, 0, width)
            code.entry, code.lines = code.lines, code.entry
        return self._numbers[load, width]

    def _evaluate(self, part: Expression, at: Position, width: int, known: dict[Expression, Vector]) -> Vector:
        if part not in known:
            if isinstance(part, Apply):
                args = [self._evaluate(arg, at, width, known) for arg in part.args]
                is_cast = part.function == "cast"
                known[part] = self.code.cast(args[0], part.dtype) if is_cast else self.code.apply(part.function, args)
            elif isinstance(part, Literal):
                known[part] = self.code.constant(part.value, part.dtype, width)
            else:
                assert isinstance(part, Load)
                known[part] = self._load(part, at, width)
        return known[part]

    def _store(self, at: Position, value: Vector) -> None:
        self.code.store(self._address(self.kernel.out, at), value, self.kernel.out.strides[self._inner])

    def _value(self, at: Position, width: int) -> Vector:
        return self._evaluate(self.kernel.expression, at, width, {})

    # Maps and reductions

    def _write_row(self, at: Position) -> None:
        self._blocks(self._inner, self._lanes, at, lambda start, width: self._store(start, self._value(start, width)))

    def _write_reduction(self, function: str) -> None:
        code = self.code
        inner = self._inner
        dtype = self.kernel.expression.dtype
        kept = [axis for axis in range(inner) if self.kernel.out.strides[axis]]
        summed = [axis for axis in range(inner) if axis not in kept]

        def empty(width: int) -> list[Vector]:
            return [code.constant(0 if function == "add" else -math.inf, dtype, width)]

        def include(at: Position, totals: list[Vector]) -> list[Vector]:
            return [code.apply(function, [self._value(at, totals[0].width), totals[0]])]

        def columns(at: Position, width: int) -> None:
            self._store(at, self._nest(summed, at, include, empty(width))[0])

        def along_rows(at: Position, _: object) -> None:
            count, rest = divmod(self.kernel.shape[inner], self._lanes)

            def whole(row: Position, totals: list[Vector]) -> list[Vector]:
                return self._whole_blocks(inner, count, self._lanes, row, include, totals)

            parts = self._nest(summed, at, whole, empty(self._lanes)) if count else []
            parts += self._nest(summed, at | {inner: ("0", count * self._lanes)}, include, empty(rest)) if rest else []
            folded = [code.fold(function, part) for part in parts]
            self._store(at, folded[0] if len(folded) == 1 else code.apply(function, folded))

        if self.kernel.out.strides[inner]:
            self._nest(kept, {}, lambda at, _: self._blocks(inner, self._lanes, at, columns))
        else:
            self._nest(kept, {}, along_rows)

    # Matrix products

    def _exclusive_axis(self, load: Load, other: Load, besides: int | None = None) -> int | None:
        """Returns the longest axis along which only this operand moves."""
        axes = [axis for axis, stride in enumerate(load.strides) if stride and not other.strides[axis]]
        return max((axis for axis in axes if axis != besides), key=self.kernel.shape.__getitem__, default=None)

    def _size(self, axis: int | None) -> int:
        return 1 if axis is None else self.kernel.shape[axis]

    def _tile(self, rows: int, columns: int) -> tuple[int, int]:
        """Returns the block of sums to hold in registers that takes the fewest cycles, by a rough count."""

        def cycles(tile: tuple[int, int]) -> float:
            blocks = [[size] * (n // size) + [n % size] * (n % size > 0) for n, size in zip((rows, columns), tile)]  # noqa: B905
            counts = [{size: sizes.count(size) for size in set(sizes)} for sizes in blocks]
            pairs = itertools.product(counts[0].items(), counts[1].items())
            return sum(m * n * (max(high * wide, 8) + 0.7 * (high + wide)) for (high, m), (wide, n) in pairs)

        tiles = itertools.product(range(1, min(rows, 12) + 1), range(1, min(columns, 8) + 1))
        return min((tile for tile in tiles if (tile[0] + 1) * tile[1] + 1 <= self._registers), key=cycles)

    def _write_tiles(self, product: Product) -> None:
        """Emits a product whose vectors run along the result's rows, and finishes each tile in registers."""
        code = self.code
        inner = self._inner
        lanes = self._lanes
        facing = product if product.right.strides[inner] else product.swapped()
        left = facing.left
        right = facing.right
        across = self._exclusive_axis(left, right, besides=inner)
        high, wide = self._tile(self._size(across), -(-self._size(inner) // lanes))

        def tile(at: Position, rows: int, columns: int) -> None:
            cells = [
                (_moved(_moved(at, across, row), inner, start), min(lanes, columns - start))
                for row in range(rows)
                for start in range(0, columns, lanes)
            ]

            def accumulate(depth: Position, sums: list[Vector]) -> list[Vector]:
                read = self._reader(depth)
                return [
                    code.intrinsic(
                        "fmuladd",
                        read(left, (facing.left_step, facing.left_line), cell, left.strides[inner], width),
                        read(right, (facing.right_step, facing.right_line), cell, right.strides[inner], width),
                        total,
                    )
                    for (cell, width), total in zip(cells, sums, strict=True)
                ]

            sums = self._nest([_LINE, _DEPTH], {}, accumulate, [code.constant(0, product.dtype, n) for _, n in cells])
            for (cell, width), total in zip(cells, sums, strict=True):
                self._store(cell, self._evaluate(self.kernel.expression, cell, width, {product: total}))

        def by_rows(at: Position, _: object) -> None:
            self._blocks(
                across, high, at, lambda row, m: self._blocks(inner, wide * lanes, row, lambda c, n: tile(c, m, n))
            )

        self._nest([axis for axis in range(inner) if axis != across], {}, by_rows)

    def _write_dots(self, product: Product) -> None:
        """Emits a product whose vectors run along the depth, for operands that are both contiguous there."""
        code = self.code
        lanes = self._lanes
        axes = [self._exclusive_axis(product.left, product.right), self._exclusive_axis(product.right, product.left)]
        long, short = sorted(axes, key=self._size, reverse=True)  # the larger operand passes through the cache once
        high, wide = self._tile(self._size(short), self._size(long))
        count, rest = divmod(product.depth, lanes)

        def tile(at: Position, rows: int, columns: int) -> None:
            cells = [_moved(_moved(at, short, row), long, column) for row in range(rows) for column in range(columns)]

            def accumulate(depth: Position, sums: list[Vector], width: int = lanes) -> list[Vector]:
                read = self._reader(depth)
                pairs = [
                    [read(load, (1, 0), cell, 1, width, lanes) for load in (product.left, product.right)]
                    for cell in cells
                ]
                return [code.intrinsic("fmuladd", *pair, total) for pair, total in zip(pairs, sums, strict=True)]

            sums = [code.constant(0, product.dtype, lanes)] * len(cells)
            sums = self._whole_blocks(_DEPTH, count, lanes, {}, accumulate, sums)
            sums = accumulate({_DEPTH: ("0", count * lanes)}, sums, rest) if rest else sums
            for cell, total in zip(cells, sums, strict=True):
                self._store(cell, code.fold("add", total))

        def by_columns(at: Position, _: object) -> None:
            self._blocks(
                long, wide, at, lambda column, n: self._blocks(short, high, column, lambda c, m: tile(c, m, n))
            )

        self._nest([axis for axis in range(self._inner + 1) if axis not in axes], {}, by_columns)

    def _reader(self, depth: Position) -> Callable[..., Vector]:
        """Loads a product's operands at one depth, and makes each load only once."""
        known: dict[object, Vector] = {}

        def read(load: Load, steps: Steps, cell: Position, stride: int, width: int, padded: int = 0) -> Vector:
            key = (load, steps, width, tuple(place for axis, place in cell.items() if load.strides[axis]))
            if key not in known:
                vector = self.code.load(self._address(load, cell | depth, steps), load.dtype, stride, width)
                known[key] = self.code.shuffle(vector, range(padded)) if padded > width else vector
            return known[key]

        return read


def _moved(at: Position, axis: int | None, by: int) -> Position:
    return at if axis is None else at | {axis: (at[axis][0], at[axis][1] + by)}
