"""Images of more than 8 bits, and of several pages, keep all that they hold."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import tailorfed
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.read.images.levels import choose_levels, level_counts
from tailorfed.errors import InputError


def write_folder(root, images, save, suffix=".tif"):
    """In the order in which the folder is listed."""
    paths = [root / "a" / f"class{2 * at // len(images)}" / f"{at:02}{suffix}" for at in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        save(image, path)
    return paths


def save_grey(values, path):
    Image.fromarray(values).save(path)


def save_pages(pages, path):
    first, *others = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=others)


def save_16_bit_colour(values, path):
    """Pillow cannot write these."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    head = struct.pack(">IIBBBBB", values.shape[2], values.shape[1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values.transpose(1, 2, 0))
    chunks = chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def prepared(root):
    return tailorfed.load(root, test_share=0, val_share=0, min_cell=1).prepare(0)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "shape", "save", "suffix"),
    [
        (0, 4095, np.uint16, (8, 8), save_grey, ".png"),
        (-1000, -500, np.int32, (8, 8), save_grey, ".tif"),
        (-3.5, 80, np.float32, (8, 8), save_grey, ".tif"),
        (0, 1023, np.uint16, (4, 8, 8), save_pages, ".tif"),
        (0, 4095, np.uint16, (3, 8, 8), save_16_bit_colour, ".png"),
    ],
)
def test_deep_images_fill_the_range_and_lose_no_shade(tmp_path, low, high, dtype, shape, save, suffix):
    images = np.random.default_rng(0).uniform(low, high, (12, *shape)).astype(dtype)
    paths = write_folder(tmp_path, images, save, suffix)
    data = prepared(tmp_path)
    black, white = data.schema.inputs.levels
    x = read_new_rows(tmp_path, data.schema).x
    np.testing.assert_allclose((x.reshape(images.shape) + 1) / 2 * (white - black) + black, images, atol=0.01)
    assert np.ptp(x) > 1.5 and np.abs(x).max() < 1.1
    np.testing.assert_array_equal(np.sort(data.train.x, axis=None), np.sort(x, axis=None))
    np.testing.assert_array_equal(read_new_rows(paths[3], data.schema).x[0], x[3])


def test_the_range_is_no_single_images_own(tmp_path):
    images = np.random.default_rng(0).integers(0, 1000, (12, 8, 8)).astype(np.uint16)
    images[0] += 50_000
    paths = write_folder(tmp_path, images, save_grey)
    assert choose_levels(level_counts(paths[:6]) + level_counts(paths[6:]))[1] == 1024
    (note,) = read_new_rows(tmp_path, prepared(tmp_path).schema).notes
    assert "1 image are far outside" in note and "00.tif" in note


def test_pages_are_channels(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 5, 8, 8)).astype(np.uint8)
    paths = write_folder(tmp_path, images, save_pages)
    schema = prepared(tmp_path).schema
    np.testing.assert_allclose(read_new_rows(tmp_path, schema).x, images / 127.5 - 1, atol=1e-6)
    save_pages(images[0, :4], paths[2])
    with pytest.raises(InputError, match=r"02.tif has 4 pages, but the model takes images of 5"):
        read_new_rows(tmp_path, schema)
    with pytest.raises(InputError, match=r"02.tif has 4 pages, but .*00.tif has 5"):
        prepared(tmp_path)


def test_a_thumbnail_is_no_page_and_an_animation_is_mentioned(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 8, 8)).astype(np.uint8)
    paths = write_folder(tmp_path, [[image, image[::2, ::2]] for image in images], save_pages)
    save_pages(images[:3], paths[0].with_suffix(".gif"))
    schema = prepared(tmp_path).schema
    assert schema.input_shape == (1, 8, 8)
    assert "only the first page or frame" in read_new_rows(tmp_path, schema).notes[0]
