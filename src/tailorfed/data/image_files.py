"""Image files as arrays of pixels."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tailorfed.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")
MOST_PIXELS = 80_000_000
LONGEST_SIDE = 64
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow would hand some others to outside programs
_GREY_MODES = frozenset({"1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F"})
_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@contextmanager
def _reading(path: Path) -> Iterator[Image]:
    """The image with only its header read. A failure inside the block is reported as this file's."""
    from PIL import Image

    too_large = f"{path} has more than {MOST_PIXELS:,} pixels. Shrink it or remove it."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path, formats=_FORMATS) as image:
                if math.prod(image.size) > MOST_PIXELS:
                    raise InputError(too_large)
                yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} cannot be read as an image ({reason}). Replace it or remove it.") from None


def open_image(path: Path) -> Image:
    with _reading(path) as image:
        return image.copy()


def _is_grey(image: Image) -> bool:
    if image.mode != "P" or image.palette is None or image.palette.mode != "RGB":
        return image.mode in _GREY_MODES
    colours = image.getpalette() or []
    return colours[0::3] == colours[1::3] == colours[2::3]


def survey(paths: Sequence[Path]) -> tuple[int, Counter[tuple[int, int]]]:
    """The channels, 1 only if every image is grey, and how many images have each height and width."""
    sizes: Counter[tuple[int, int]] = Counter()
    grey = True
    for path in paths:
        with _reading(path) as image:
            # Asking a PNG for EXIF that its header lacks would decode all of it.
            turned = "exif" in image.info and image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
            sizes[image.size if turned else (image.height, image.width)] += 1
            grey = grey and _is_grey(image)
    return 1 if grey else 3, sizes


def common_shape(channels: int, sizes: Counter[tuple[int, int]], side: int | None) -> tuple[int, int, int]:
    """`side` pixels square, or else the commonest size, shrunk to LONGEST_SIDE."""
    if side:
        return channels, side, side
    most = max(sizes.values())
    commonest = sorted(
        (size for size, count in sizes.items() if count == most), key=lambda size: (math.prod(size), size)
    )
    height, width = commonest[len(commonest) // 2]
    shrink = min(1, LONGEST_SIDE / max(height, width))
    return channels, max(1, round(height * shrink)), max(1, round(width * shrink))


def _as_eight_bits(image: Image, mode: str) -> Image:
    from PIL import Image

    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion would clip these to white
        white = 1 if image.mode == "F" else 65535
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32)) * (255 / white)
        image = Image.fromarray(np.clip(np.rint(levels), 0, 255).astype(np.uint8))
    elif image.has_transparency_data:  # on mid-grey, both black and white drawings stay visible
        image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128, 255)), image.convert("RGBA"))
    return image.convert(mode)


def read_pixels(paths: Sequence[Path], shape: Sequence[int]) -> tuple[np.ndarray, int]:
    """The images as uint8 [images, channels, height, width], and how many of them had another size."""
    from PIL import Image, ImageOps

    channels, height, width = shape
    pixels = np.empty((len(paths), *shape), dtype=np.uint8)
    resized = 0
    for row, path in enumerate(paths):
        with _reading(path) as image:
            image.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes much faster at a reduced size
            ImageOps.exif_transpose(image, in_place=True)
            plain = _as_eight_bits(image, "L" if channels == 1 else "RGB")
            if plain.size != (width, height):
                plain = plain.resize((width, height), Image.Resampling.BILINEAR)
                resized += 1
            pixels[row] = np.asarray(plain).reshape(height, width, channels).transpose(2, 0, 1)
    return pixels, resized
