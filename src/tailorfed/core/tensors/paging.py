"""Large tensors that lie in temporary files, and take memory only while they are worked on.

A coordinator has a model several times over: as its initial weights, its state, the uploads and their sum. Within
`paging_to`, such tensors are made as mappings of files. They behave as any others, and `release` hands their pages
back to the system. Outside it, these functions work in ordinary memory.
"""

from __future__ import annotations

import copy
import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tailorfed.core.tensors.tree import Tree, flatten, unflatten

LARGE_BYTES = 2**23  # of all the tensors that are made together
PIECE = 2**19  # numbers that are worked on at once
_ALIGNMENT = 64  # as PyTorch's own, since alignment can change the rounding

Kind: TypeAlias = tuple[Sequence[int], torch.dtype]
Values = TypeVar("Values", Tensor, np.ndarray)

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


@contextmanager
def paging_to(folder: Path) -> Iterator[None]:
    """Within this context, the thread's large tensors go to nameless files in the folder."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def is_paged(kinds: Iterable[Kind]) -> bool:
    """Returns whether tensors of these shapes and types would be made in a file."""
    return _folder.get() is not None and sum(map(_bytes, kinds)) >= LARGE_BYTES


def zeros(kinds: Sequence[Kind]) -> list[Tensor]:
    """Returns tensors of these shapes and types."""
    if not is_paged(kinds):
        return [torch.zeros(shape, dtype=dtype) for shape, dtype in kinds]
    starts = np.cumsum([0, *(-(-_bytes(kind) // _ALIGNMENT) * _ALIGNMENT for kind in kinds)]).tolist()
    with tempfile.TemporaryFile(prefix=".", dir=_folder.get()) as file:
        # The file gets its space now, where a full disk is an error. A write through the mapping would crash.
        file.writelines(bytes(min(PIECE, starts[-1] - done)) for done in range(0, starts[-1], PIECE))
        file.flush()
        mapping = map_file(file, mmap.ACCESS_WRITE)
    return [tensor_at(mapping, start, kind) for start, kind in zip(starts, kinds, strict=False)]


def copied(tree: Tree) -> Tree:
    """Returns a copy of the tree's tensors."""
    tensors, layout = flatten(tree)
    return unflatten(_copies(tensors), layout)


def page_out(module: nn.Module) -> None:
    """Moves the values of a large module's parameters to a file, unless they are in one."""
    in_memory = [parameter for parameter in _plain_parameters(module) if parameter.untyped_storage().resizable()]
    if is_paged(_kinds(in_memory)):
        for parameter, values in zip(in_memory, _copies(in_memory), strict=True):
            parameter.data = values


def copied_module(module: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    """Returns what `copy.deepcopy` does."""
    memo = memo or {}
    parameters = _plain_parameters(module)
    if is_paged(_kinds(parameters)):
        for parameter, values in zip(parameters, _copies(parameters), strict=True):
            memo[id(parameter)] = nn.Parameter(values, parameter.requires_grad)
    return copy.deepcopy(module, memo)


def _plain_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Leaves out frozen and lazy parameters, which have their own ways to be copied."""
    return [parameter for parameter in module.parameters() if type(parameter) is nn.Parameter]


def _kinds(tensors: Iterable[Tensor]) -> list[Kind]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    if not is_paged(_kinds(tensors)):
        return [tensor.detach().clone() for tensor in tensors]
    copies = zeros(_kinds(tensors))
    for whole, tensor in zip(copies, tensors, strict=True):
        for target, source in pieces(whole, tensor.detach()):
            target.copy_(source)
    return copies


def pieces(*arrays: Values) -> Iterator[list[Values]]:
    """Yields the same stretch of each array, flat, one stretch after another. Those of dense arrays are views."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, len(flat[0]), PIECE):
        yield [array[start : start + PIECE] for array in flat]
        release()


def release() -> None:
    """Hands the pages of all mapped files back to the system. Their values stay, and are read again when needed."""
    if _mappings and hasattr(mmap, "MADV_DONTNEED"):
        with _lock:
            mappings = list(_mappings)
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


def map_file(file: IO[Any], access: int = mmap.ACCESS_COPY) -> mmap.mmap:
    """Maps a whole file. By default it is only for reading, since `release` would undo any change."""
    mapping = mmap.mmap(file.fileno(), 0, access=access)
    with _lock:
        _mappings.add(mapping)
    return mapping


def tensor_at(mapping: mmap.mmap, start: int, kind: Kind) -> Tensor:
    """Returns the tensor whose values begin at this byte of the mapping."""
    shape, dtype = kind
    tensor = torch.empty(0, dtype=dtype)
    if not _bytes(kind):
        return tensor.new_empty(shape)
    values = torch.frombuffer(mapping, dtype=torch.uint8, count=_bytes(kind), offset=start)
    strides = torch.empty(shape, device="meta").stride()
    return tensor.set_(values.untyped_storage(), 0, shape, strides)  # not a view, which a server's state would copy


def _bytes(kind: Kind) -> int:
    shape, dtype = kind
    return torch.Size(shape).numel() * dtype.itemsize
