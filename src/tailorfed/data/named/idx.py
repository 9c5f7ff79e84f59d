"""MNIST and Fashion-MNIST: four IDX files each, with the same names in both sets."""

from __future__ import annotations

import gzip
import hashlib
import math
import struct
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tailorfed.data.named.fetch import download, places
from tailorfed.data.named.pictures import Pictures
from tailorfed.errors import InputError

FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_MOST_BYTES = 1 << 28


@dataclass(frozen=True)
class IdxSet:
    address: str
    checksums: tuple[str, ...]  # SHA-256 of each of FILES unpacked, which holds for copies that were packed anew
    classes: tuple[str, ...]


SETS = {
    "mnist": IdxSet(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        tuple("0123456789"),
    ),
    "fashion-mnist": IdxSet(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}
_TORCHVISION_FOLDERS = {"mnist": "MNIST/raw", "fashion-mnist": "FashionMNIST/raw"}


def _unpack(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return file.read(_MOST_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace or delete it.") from None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _has_checksum(checksum: str, path: Path) -> bool:
    try:
        return _checksum(_unpack(path)) == checksum
    except InputError:
        return False


def _parse(content: bytes, axes: int, path: Path) -> np.ndarray:
    start = 4 + 4 * axes
    if len(content) > start and content[:4] == bytes([0, 0, 8, axes]):
        shape = struct.unpack(f">{axes}I", content[4:start])
        if math.prod(shape) == len(content) - start:
            return np.frombuffer(content, dtype=np.uint8, offset=start).reshape(shape)
    raise InputError(f"{path} is not a whole IDX file. Replace or delete it.")


def files_in(folder: Path) -> list[Path] | None:
    found = [next((p for p in (folder / name, folder / f"{name}.gz") if p.is_file()), None) for name in FILES]
    paths = [path for path in found if path]
    return paths if len(paths) == len(FILES) else None


def _find(name: str, data_dir: str | None) -> list[Path] | None:
    others = {other.checksums[-1] for other_name, other in SETS.items() if other_name != name}
    for place in places(name, data_dir):
        for folder in (place, place / _TORCHVISION_FOLDERS[name]):
            paths = files_in(folder)
            if paths and _checksum(_unpack(paths[-1])) not in others:
                return paths
    return None


def read(name: str, data_dir: str | None) -> Pictures:
    published = SETS[name]
    paths = _find(name, data_dir) or [
        download(name, f"{published.address}{file}.gz", data_dir, partial(_has_checksum, checksum))
        for file, checksum in zip(FILES, published.checksums, strict=True)
    ]
    contents = [_unpack(path) for path in paths]
    train_x, train_y, test_x, test_y = map(_parse, contents, (3, 1, 3, 1), paths)
    if (len(train_x), len(test_x), train_x.shape[1:]) != (len(train_y), len(test_y), test_x.shape[1:]):
        raise InputError(f"The images and labels in {paths[0].parent} do not belong together. Replace the files.")
    warnings = tuple(
        f"{path} differs from the published file of {name}."
        for path, content, checksum in zip(paths, contents, published.checksums, strict=True)
        if _checksum(content) != checksum
    )
    pixels = np.concatenate([train_x, test_x])[:, None]
    return Pictures(pixels, np.concatenate([train_y, test_y]), published.classes, warnings)
