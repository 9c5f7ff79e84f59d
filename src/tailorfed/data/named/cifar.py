"""CIFAR-10: the published archive, its binary batches, or PNG sheets with one image in each row of pixels."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from tailorfed.data.named.archives import read_members
from tailorfed.data.named.fetch import download, places
from tailorfed.data.named.pictures import Pictures
from tailorfed.data.read.images.files import open_image
from tailorfed.errors import InputError

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SHA1 = "e8aa088b9774a44ad217101d2e2569f823d2d491"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_ARCHIVE = "cifar-10-binary.tar.gz"
_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_IMAGES = 60_000
_RECORD = 1 + 3 * 32 * 32
_BATCH_BYTES = 10_000 * _RECORD

Part = tuple[np.ndarray, np.ndarray]  # pixels and labels


def _batch(content: bytes, where: Path) -> Part:
    if not content or len(content) % _RECORD or len(content) > _BATCH_BYTES:
        raise InputError(f"{where} is not a whole batch of CIFAR-10. Replace or delete it.")
    records = np.frombuffer(content, dtype=np.uint8).reshape(-1, _RECORD)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def _from_archive(path: Path) -> list[Part]:
    files = read_members(path, _BATCHES, _BATCH_BYTES)
    if not files:
        raise InputError(f"{path} has no batches of CIFAR-10. Replace or delete it.")
    return [_batch(files[name], path / name) for name in _BATCHES if name in files]


def _from_sheets(folder: Path, prefix: str) -> Part:
    sheets = [np.asarray(open_image(path).convert("RGB")) for path in sorted(folder.glob(f"{prefix}_[0-9]*.png"))]
    path = folder / f"{prefix}_labels.txt"
    try:
        labels = np.array(path.read_text().split(), dtype=np.int64)
        pixels = np.concatenate(sheets).reshape(len(labels), 32, 32, 3)
    except (OSError, ValueError, OverflowError):
        raise InputError(f"{path} must hold one label for each row of the sheets {prefix}_*.png beside it.") from None
    return pixels.transpose(0, 3, 1, 2), labels


def is_in(folder: Path) -> bool:
    marks = (_BATCHES[0], f"cifar-10-batches-bin/{_BATCHES[0]}", _ARCHIVE, "train_00.png")
    return any((folder / mark).is_file() for mark in marks)


def _from_folder(folder: Path) -> list[Part]:
    for inner in (folder, folder / "cifar-10-batches-bin"):
        if (inner / _BATCHES[0]).is_file():
            return [_batch((inner / name).read_bytes(), inner / name) for name in _BATCHES if (inner / name).is_file()]
    if (folder / _ARCHIVE).is_file():
        return _from_archive(folder / _ARCHIVE)
    return [_from_sheets(folder, "train"), _from_sheets(folder, "test")]


def _is_genuine(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == SHA1


def read(data_dir: str | None) -> Pictures:
    folder = next(filter(is_in, places("cifar10", data_dir)), None)
    parts = _from_folder(folder or download("cifar10", URL, data_dir, _is_genuine).parent)
    pixels, labels = (np.ascontiguousarray(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))
    partial = f"This copy of cifar10 has {len(labels):,} of the {_IMAGES:,} published images."
    return Pictures(pixels, labels, CLASSES, () if len(labels) == _IMAGES else (partial,))
