"""Reads the full values of images of more than 8 bits, which Pillow's own conversions clip or cut."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep_grey(image: Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def deep_planes(path: Path, page: Image) -> np.ndarray | None:
    """Returns the upright page as float32 [1 or 3, height, width], or None if it has 8 bits.

    It must not be decoded yet.
    """
    from PIL import Image, ImageOps

    def upright(image: Any) -> np.ndarray:
        return np.asarray(ImageOps.exif_transpose(image), dtype=np.float32)

    if is_deep_grey(page):
        return upright(page)[None]
    tiles = getattr(page, "tile", [])
    if page.mode not in ("RGB", "RGBA") or not tiles or not _SIXTEEN_BIT_COLOUR.search(str(tiles[0][3])):
        return None
    # Pillow keeps only the high byte of each colour. Told the opposite byte order, it keeps the low one.
    with Image.open(path, formats=[page.format or ""]) as again:
        again.seek(page.tell())
        again.tile = [_in_other_order(tile) for tile in again.tile]
        values = 256 * upright(page) + upright(again)
    return values[..., :3].transpose(2, 0, 1)


def _in_other_order(tile: Any) -> Any:
    def swapped(mode: str) -> str:
        return _SIXTEEN_BIT_COLOUR.sub(lambda found: found[1] + _OTHER_ORDER[found[2]], mode)

    *place, arguments = tile
    arguments = swapped(arguments) if isinstance(arguments, str) else (swapped(arguments[0]), *arguments[1:])
    return getattr(tile, "_make", tuple)([*place, arguments])
