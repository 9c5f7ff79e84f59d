"""Reads an .npz one array at a time, after checking what its header claims. Nothing is ever unpickled."""

from __future__ import annotations

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tailorfed.data.read.arrays.values import check_size
from tailorfed.errors import InputError

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    tokenize.TokenError,
    OSError,
    EOFError,
    ValueError,
    TypeError,
    SyntaxError,
    RuntimeError,
)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
    except _DAMAGE as error:
        kind = "numpy.save" if path.suffix.lower() == ".npy" else "numpy.savez"
        raise InputError(f"{path} is damaged or was not written by {kind} ({error}). Save it again.") from None


def _read_array(file: IO[bytes], size: int, what: str) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{what} holds pickled Python objects, which are not loaded because they can run code. "
            "Save it as plain numbers or text, such as array.astype(str) or array.astype('float32')."
        )
    check_size(shape, what, itemsize=max(dtype.itemsize, 4))
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError("it is shorter than its header says")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_npy(path: Path) -> np.ndarray:
    with _reporting_damage(path), path.open("rb") as file:
        return _read_array(file, path.stat().st_size, str(path))


class NpzFile(Mapping[str, np.ndarray]):
    """The arrays of an .npz, each read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _reporting_damage(path), zipfile.ZipFile(path) as archive:
            self._members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, key: str) -> np.ndarray:
        member = self._members[key]
        with _reporting_damage(self._path), zipfile.ZipFile(self._path) as archive, archive.open(member) as file:
            return _read_array(file, member.file_size, f"{key!r} in {self._path}")
