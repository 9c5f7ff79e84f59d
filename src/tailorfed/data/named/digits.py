"""The 1,797 handwritten digits of 8x8 pixels that come with scikit-learn."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tailorfed.data.named.pictures import Pictures


def _pixels_and_labels() -> tuple[np.ndarray, np.ndarray]:
    # Importing scikit-learn takes seconds and reading its file does not, so import only if the file has moved.
    package = find_spec("sklearn")
    if package and package.origin and (path := Path(package.origin).parent / "datasets/data/digits.csv.gz").is_file():
        rows = np.loadtxt(path, delimiter=",")
        return rows[:, :-1], rows[:, -1]
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def read() -> Pictures:
    ink, labels = _pixels_and_labels()
    return Pictures((ink / 8 - 1).astype(np.float32).reshape(-1, 1, 8, 8), labels, tuple("0123456789"))
