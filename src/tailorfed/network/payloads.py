"""A payload is a message and its tensors as one safetensors stream. It is written in chunks, and is never whole in
memory.
"""

from __future__ import annotations

import json
import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tailorfed.core.tensors import paging
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import Layout, Tree, flatten, paths, unflatten
from tailorfed.network.protocol import Received

FORMAT = 1
_CHUNK_BYTES = 2**17  # a server holds a few for each member that downloads
_CHUNKS_IN_MEMORY = 32  # of mapped tensors
_TYPES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    "bool": "BOOL",
}
_TYPE_OF = {np.dtype(name): code for name, code in _TYPES.items()}
_TORCH_TYPE = {code: getattr(torch, name) for name, code in _TYPES.items()}


class Payload:
    """A JSON message and a tree of tensors, ready to send or store. Iterating over it gives the bytes.

    It shares the tensors' memory, so one model can go to many members at once.

    Examples:
        >>> sent = Payload("{}", Record(w=torch.ones(2)))
        >>> open_payload(b"".join(sent)).tree().w
        tensor([1., 1.])
    """

    def __init__(self, message: str, tree: Tree | None = None) -> None:
        tensors, layout = flatten(Record() if tree is None else tree)
        arrays = [np.asarray(tensor.numpy(force=True), order="C") for tensor in tensors]
        named = sorted(zip(paths(layout), arrays, strict=True), key=lambda pair: -pair[1].itemsize)  # keeps all aligned
        about = {"format": str(FORMAT), "message": message, "layout": json.dumps(layout)}
        header: dict[str, Any] = {"__metadata__": about}
        end = 0
        for name, array in named:
            start = end
            end = end + array.nbytes
            header[name] = {"dtype": _TYPE_OF[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        self._head = len(text).to_bytes(8, "little") + text
        self._arrays = [array for _, array in named]
        self.size = len(self._head) + end

    def __iter__(self) -> Iterator[bytes]:
        for number, chunk in enumerate(self._chunks(), start=1):
            yield chunk
            if number % _CHUNKS_IN_MEMORY == 0:
                paging.release()

    def _chunks(self) -> Iterator[bytes]:
        pending = bytearray(self._head)
        for array in self._arrays:
            content = array.reshape(-1).view(np.uint8).data
            for start in range(0, len(content), _CHUNK_BYTES):
                pending += content[start : start + _CHUNK_BYTES]
                if len(pending) >= _CHUNK_BYTES:
                    yield bytes(pending)
                    pending.clear()
        if pending:
            yield bytes(pending)


class SpooledPayload:
    """A payload that waits in a file instead of in memory. The file is deleted with this object."""

    def __init__(self, payload: Payload, path: Path) -> None:
        self.size = payload.size
        self._path = path
        weakref.finalize(self, path.unlink, missing_ok=True)
        with path.open("wb") as file:
            file.writelines(payload)

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk


@dataclass(frozen=True)
class TensorSpec:
    """The names, shapes and types that a tree's tensors must have."""

    layout: Layout
    kinds: Mapping[str, tuple[tuple[int, ...], torch.dtype]]

    @classmethod
    def of(cls, tree: Tree) -> TensorSpec:
        """Returns the spec that this tree meets."""
        tensors, layout = flatten(tree)
        return cls(layout, {name: (tuple(t.shape), t.dtype) for name, t in zip(paths(layout), tensors, strict=True)})

    @classmethod
    def record(cls, fields: Mapping[str, TensorSpec]) -> TensorSpec:
        """Returns the spec of a record whose fields meet these specs."""
        kinds = {
            f"{name}/{path}".rstrip("/"): kind for name, spec in fields.items() for path, kind in spec.kinds.items()
        }
        return cls(("record", tuple((name, spec.layout) for name, spec in fields.items())), kinds)

    @property
    def size(self) -> int:
        """An upper bound on the bytes that such tensors take in a payload, their names included."""
        return sum(
            math.prod(shape) * kind.itemsize + 16 * len(name) + 200 for name, (shape, kind) in self.kinds.items()
        )


@dataclass(frozen=True)
class OpenedPayload:
    """A payload that has been read. Its tensors are not checked until `tree_of` is called."""

    message: str
    tensors: dict[str, Tensor]
    _layout: str

    def tree(self, device: torch.device | str = "cpu") -> Tree:
        """Returns the tensors in the layout that the sender gave."""
        try:
            layout = _hashable(json.loads(self._layout))
            return unflatten([self.tensors[name].to(device) for name in paths(layout)], layout)
        except (LookupError, TypeError, RecursionError):
            raise ValueError("its tensors are not those that it lists") from None

    def tree_of(self, spec: TensorSpec, *, finite: bool = True) -> Tree:
        """Returns the tensors in the layout of `spec`. Raises `ValueError` if they do not meet it."""
        if unasked := self.tensors.keys() - spec.kinds.keys():
            raise ValueError(f"it has a tensor {min(unasked)[:200]!r} that was not asked for")
        for name, (shape, kind) in spec.kinds.items():
            if name not in self.tensors:
                raise ValueError(f"it lacks the tensor {name!r}")
            tensor = self.tensors[name]
            if (tensor.shape, tensor.dtype) != (shape, kind):
                found, wanted = (f"{list(s)[:9]} of {k}" for s, k in ((tensor.shape, tensor.dtype), (shape, kind)))
                raise ValueError(f"its tensor {name!r} has the shape {found}, not {wanted}")
            if finite and not _is_finite(tensor):
                raise ValueError(f"its tensor {name!r} holds NaN or infinity")
        return unflatten([self.tensors[name] for name in spec.kinds], spec.layout)


def open_payload(source: Received, *, mapped: bool = False) -> OpenedPayload:
    """Reads a payload from bytes or a file, and raises `ValueError` if it is none. Nothing in one can run.

    With `mapped`, a large file's tensors stay in it. They must then only be read, and are not aligned.
    """
    try:
        if isinstance(source, bytes):
            tensors = {name: _aligned(array) for name, array in safetensors.numpy.load(source).items()}
            about = json.loads(source[8 : 8 + int.from_bytes(source[:8], "little")])["__metadata__"]
        else:
            with safe_open(source, "np") as file:  # which checks that the header fits the file
                about = file.metadata()
                if mapped and source.stat().st_size >= paging.LARGE_BYTES:
                    tensors = _mapped_tensors(source)
                else:
                    tensors = {name: _aligned(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        if about["format"] != str(FORMAT):
            raise ValueError(f"it is no payload of format {FORMAT}")
        return OpenedPayload(about["message"], tensors, about["layout"])
    except (SafetensorError, KeyError, TypeError, AttributeError) as error:  # the last two for types that numpy lacks
        raise ValueError(f"it is no whole payload ({str(error)[:200]})") from None


def _mapped_tensors(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
        mapping = paging.map_file(file)
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        dtype = _TORCH_TYPE[entry["dtype"]]
        offset = start + entry["data_offsets"][0]
        if offset % dtype.itemsize:
            raise ValueError(f"its tensor {name[:200]!r} begins in the middle of a number")
        tensors[name] = paging.tensor_at(mapping, offset, (entry["shape"], dtype))
    return tensors


def _is_finite(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() or all(np.isfinite(piece).all() for (piece,) in paging.pieces(tensor.numpy()))


def _aligned(array: np.ndarray) -> Tensor:
    """Returns a tensor that is aligned as PyTorch would align it, since alignment can change the rounding."""
    tensor = torch.from_numpy(array)
    return tensor.clone() if tensor.data_ptr() % 64 else tensor


def _hashable(layout: Any) -> Layout:
    return None if layout is None else (layout[0], tuple((name, _hashable(child)) for name, child in layout[1]))
