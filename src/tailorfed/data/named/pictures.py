"""What the reader of a published set of images gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tailorfed.data.examples import Examples, Target
from tailorfed.data.features.arrays import ArrayFeatures
from tailorfed.data.schema import ImageInputs
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION


@dataclass(frozen=True)
class Pictures:
    pixels: np.ndarray  # [images, channels, height, width]: uint8, or float32 from -1 to 1
    labels: np.ndarray
    classes: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    def as_examples(self, name: str) -> Examples:
        if not 0 <= self.labels.min() <= self.labels.max() < len(self.classes):
            raise InputError(f"The files of {name} have labels outside 0 to {len(self.classes) - 1}. Replace them.")
        numbers = all(label.isdigit() for label in self.classes)
        labels = self.labels.astype(np.int64)
        target = Target("label", CLASSIFICATION, labels, self.classes, "integer" if numbers else "text")
        return Examples(name, ArrayFeatures(self.pixels, ImageInputs()), target, warnings=self.warnings)
