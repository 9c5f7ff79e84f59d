"""The loops of a pooled convolution's backward pass."""

from __future__ import annotations

import torch

from tailorfed.execute.native.assembly import Function, Vector
from tailorfed.execute.native.expression import PatchSum
from tailorfed.execute.native.kernels import KernelCode
from tailorfed.execute.native.machine import vector_unit

_SLOPES, _CORNERS, _IMAGES, _FILTERS = (f"%p{number}" for number in range(4))


def write_patch_sum(patches: PatchSum) -> KernelCode:
    code = Function()
    dtype = patches.slopes.dtype
    vector_bytes, registers = vector_unit()
    lanes = vector_bytes // dtype.itemsize
    length = patches.length
    pieces = [(line, at, min(lanes, length - at)) for line in range(patches.lines) for at in range(0, length, lanes)]

    def item(number: str, output: str) -> tuple[Vector, str]:
        """Returns a slope, and the corner of the image's patch that it came from."""
        place = code.emit(f"add i64 {code.emit(f'mul i64 {number}, {patches.outputs}')}, {output}")
        corner = code.emit(f"load i32, ptr {code.shift_pointer(_CORNERS, torch.int32, place)}")
        patch = code.shift_pointer(_IMAGES, dtype, code.emit(f"sext i32 {corner} to i64"))
        return code.load(code.shift_pointer(_SLOPES, dtype, place), dtype, 0, lanes), patch

    def scaled_into(slope: Vector, source: str, total: Vector) -> Vector:
        narrowed = code.shuffle(slope, range(total.width))
        return code.intrinsic("fmuladd", narrowed, code.load(source, dtype, 1, total.width), total)

    def add_to_image(number: str, output: str, filter_start: str) -> None:
        slope, patch = item(number, output)

        def one_line(line: str, _: object) -> None:
            source = code.shift_pointer(filter_start, dtype, code.emit(f"mul i64 {line}, {length}"))
            target = code.shift_pointer(patch, dtype, code.emit(f"mul i64 {line}, {patches.image_line}"))
            for _, at, width in pieces[: len(pieces) // patches.lines]:
                place = code.shift_pointer(target, dtype, at)
                code.store(
                    place, scaled_into(slope, code.shift_pointer(source, dtype, at), code.load(place, dtype, 1, width))
                )

        is_live = code.apply("ne", [code.shuffle(slope, [0]), code.constant(0, dtype, 1)])  # a ReLU zeroes about half
        code.only_if(code.emit(f"extractelement {is_live}, i32 0"), lambda: code.loop(patches.lines, one_line))

    def sum_filter(output: str, filter_start: str, held: list[tuple[int, int, int]]) -> None:
        def add(number: str, sums: list[Vector]) -> list[Vector]:
            slope, patch = item(number, output)
            sources = [code.shift_pointer(patch, dtype, line * patches.image_line + at) for line, at, _ in held]
            return [scaled_into(slope, source, total) for source, total in zip(sources, sums, strict=True)]

        sums = code.loop(patches.items, add, [code.constant(0, dtype, width) for _, _, width in held])
        for (line, at, _), total in zip(held, sums, strict=True):
            code.store(code.shift_pointer(filter_start, dtype, line * length + at), total)

    def one_output(output: str, _: object) -> None:
        filter_start = code.shift_pointer(_FILTERS, dtype, code.emit(f"mul i64 {output}, {patches.lines * length}"))
        if patches.into_images:
            code.loop(patches.items, lambda number, _: add_to_image(number, output, filter_start))
            return
        for start in range(0, len(pieces), registers - 3):
            sum_filter(output, filter_start, pieces[start : start + registers - 3])

    code.loop(patches.outputs, one_output)
    operands = (patches.slopes, patches.corners, patches.images, patches.filters)
    return KernelCode(code, [(load.buffer, load.offset) for load in operands if load.buffer])
