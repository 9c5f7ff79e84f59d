"""The published sets of images, as arrays that a reproduction divides in its own way."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tailorfed.data.named import cifar, idx

_DEBIAN = Path("/usr/share/datasets")  # where the package dataset-fashion-mnist puts it


def read_images(name: str, data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """Pixels as uint8, and labels: the published training images, then the test images."""
    folder = next((str(own) for own in (data_dir, _DEBIAN) if (own / name).is_dir()), str(data_dir))
    pictures = cifar.read(folder) if name == "cifar10" else idx.read(name, folder)
    return pictures.pixels, pictures.labels.astype(np.int64)


def scaled(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32) / 127.5 - 1
