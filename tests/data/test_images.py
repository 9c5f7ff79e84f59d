import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tailorfed.data.loading import load
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.public import read_public
from tailorfed.errors import InputError

UNSPLIT = {"val_share": 0, "test_share": 0, "min_cell": 1}


def put(path, image, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.new("L", (6, 4), image)).save(path, **how)


def levels(x):
    return np.rint((x.reshape(len(x), -1).mean(axis=1) + 1) * 127.5).astype(int).tolist()


@pytest.fixture
def folder(tmp_path):
    for client, base in (("ana", 0), ("ben", 100)):
        for number in range(10):
            put(tmp_path / "photos" / client / ("cat", "dog")[number % 2] / f"{number}.png", base + number)
    return tmp_path / "photos"


def test_folders_name_the_clients_and_classes(folder):
    for stray in ("README.txt", "ana/.DS_Store", "ana/cat/._0.png", "ana/cat/notes.txt"):
        (folder / stray).write_text("no image")
    put(folder / "cover.png", 0)
    (folder / "ana" / "loop").symlink_to("missing")
    federation = load(folder, **UNSPLIT).prepare(0)
    assert (federation.clients, federation.schema.classes) == (("ana", "ben"), ("cat", "dog"))
    assert federation.schema.input_shape == (1, 4, 6)
    assert levels(federation.train.x) == [*range(10), *range(100, 110)]
    assert federation.train.y.tolist() == [0, 1] * 10
    assert "'ana/cat/notes.txt'" in " ".join(federation.notes)
    assert any("'cover.png'" in warning for warning in federation.warnings)


def test_relabelling_an_image_keeps_the_order_of_rows(folder):
    before = load(folder, **UNSPLIT).prepare(0)
    (path,) = folder.glob("ana/*/4.png")
    path.rename(folder / "ana" / {"cat": "dog", "dog": "cat"}[path.parent.name] / path.name)
    assert np.array_equal(load(folder, **UNSPLIT).prepare(0).train.x, before.train.x)


def test_classes_alone_need_a_partition(folder):
    with pytest.raises(InputError, match=r"client/class/image.*`partition`"):
        load(folder / "ana")
    assert load(folder / "ana", partition="iid", clients=2, **UNSPLIT).prepare(0).train.sizes.tolist() == [5, 5]
    with pytest.raises(InputError, match="no folder that names their class"):
        load(folder / "ana" / "cat")
    with pytest.raises(InputError, match="`target` does not apply to a folder of images"):
        load(folder, target="label")


@pytest.mark.parametrize("layout", ["{client}/{split}/{label}", "{split}/{client}/{label}"])
def test_folders_may_mark_the_split(tmp_path, layout):
    for level, (client, split, label) in enumerate([("a", "train", "x"), ("b", "train", "y"), ("b", "test", "x")]):
        put(tmp_path / layout.format(client=client, split=split, label=label) / "0.png", level)
    federation = load(tmp_path, min_cell=1).prepare(0)
    assert (federation.clients, levels(federation.train.x), levels(federation.test.x)) == (("a", "b"), [0, 1], [2])


def test_mixed_sizes_and_modes(tmp_path):
    pictures = {
        "0.png": (Image.new("RGB", (8, 8), (255, 0, 51)), [1, -1, -0.6]),
        "1.bmp": (Image.new("L", (8, 8), 51), [-0.6] * 3),
        "2.png": (Image.new("RGBA", (30, 20), (255, 0, 0, 0)), [0, 0, 0]),
        "3.png": (Image.fromarray(np.full((8, 8), 13107, np.uint16)), [-0.6] * 3),
        "4.GIF": (Image.new("RGB", (5, 9), (0, 255, 0)).quantize(), [-1, 1, -1]),
        "5.jpg": (Image.new("CMYK", (400, 300), (255, 0, 0, 0)), [-1, 1, 1]),
    }
    for at, (name, (image, _)) in enumerate(pictures.items()):
        put(tmp_path / "a" / str(at % 2) / name, image)
    x = load(tmp_path, **UNSPLIT).prepare(0).train.x
    assert x.shape == (6, 3, 8, 8)
    assert x.mean(axis=(2, 3)) == pytest.approx(np.array([colour for _, colour in pictures.values()]), abs=0.02)
    assert load(tmp_path, image_size=5, min_cell=1).prepare(0).schema.input_shape == (3, 5, 5)


def test_photos_are_turned_upright_and_shrunk(tmp_path):
    sideways = np.zeros((100, 200), np.uint8)
    sideways[:, :100] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    for label in "xy":
        put(tmp_path / "a" / label / "0.jpg", Image.fromarray(sideways), exif=exif)
    x = load(tmp_path, min_cell=1).prepare(0).train.x
    assert x.shape == (2, 1, 64, 32)
    assert (x[0, 0, :28].mean(), x[0, 0, 36:].mean()) == pytest.approx((1, -1), abs=0.02)


def claiming(png, side):
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda png: b"<html>", "cannot be read"),
        (lambda png: png[:45], "cannot be read"),
        (lambda png: claiming(png, 10_000), "has more than 80,000,000 pixels"),
        (lambda png: claiming(png, 100_000), "has more than 80,000,000 pixels"),
    ],
)
def test_a_bad_image_is_named(folder, damage, message):
    path = folder / "ben" / "dog" / "3.png"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"ben/dog/3\.png {message}"):
        load(folder)


def test_new_images(folder, tmp_path):
    schema = load(folder).prepare(0).schema
    rows = read_new_rows(folder, schema)
    assert rows.client.tolist() == ["ana"] * 10 + ["ben"] * 10
    assert levels(rows.x) == [Image.open(name).getpixel((0, 0)) for name in rows.names]
    assert read_new_rows(folder / "ana", schema).client is None
    assert read_public(folder / "ana", schema)[1].tolist() == [0] * 5 + [1] * 5

    for number in (10, 9):
        put(tmp_path / "new" / "ben" / f"{number}.png", Image.new("RGB", (20, 20), (number,) * 3))
    flat = read_new_rows(tmp_path / "new" / "ben", schema)
    assert (flat.x.shape, levels(flat.x), flat.client) == ((2, 1, 4, 6), [9, 10], None)
    assert read_new_rows(tmp_path / "new", schema).client.tolist() == ["ben", "ben"]
    assert levels(read_new_rows(flat.names[1], schema).x) == [10]
    assert levels(read_new_rows(np.full((1, 4, 6), 77, np.uint8), schema).x) == [77]
    with pytest.raises(InputError, match="from -1 to 1"):
        read_new_rows(np.full((1, 1, 4, 6), 77.0), schema)
