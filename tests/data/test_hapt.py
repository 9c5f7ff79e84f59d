import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import tailorfed
from tailorfed.errors import InputError

LABELS = "1 1 1 3 14\n1 1 4 15 22\n2 1 1 1 8\n3 2 4 5 12\n"


@pytest.fixture
def unpacked(tmp_path):
    """Three recordings of 24 samples, in which the accelerometer's x is the sample's number."""
    folder = tmp_path / "unpacked" / "RawData"
    folder.mkdir(parents=True)
    (folder / "labels.txt").write_text(LABELS)
    for experiment, user in ((1, 1), (2, 1), (3, 2)):
        for sensor, sign in (("acc", 1), ("gyro", -1)):
            values = sign * (100 * experiment + np.arange(1, 25))[:, None] * [1, 2, 3]
            np.savetxt(folder / f"{sensor}_exp{experiment:02}_user{user:02}.txt", values, newline="\r\n")
    return folder


def load(folder):
    return tailorfed.load("hapt", data_dir=folder, window=8, stride=4, val_share=0, test_share=0, min_cell=1)


def test_windows_lie_within_the_labelled_segments(unpacked):
    federation = load(unpacked.parent).prepare()
    encoder = federation.schema.inputs
    first_samples = np.rint(federation.train.x[:, :, 0] * encoder.scales + encoder.centers)
    assert first_samples.tolist() == np.outer([103, 107, 115, 201, 305], [1, 2, 3, -1, -2, -3]).tolist()
    assert [federation.schema.classes[y] for y in federation.train.y] == ["walking"] * 2 + [
        "sitting",
        "walking",
        "sitting",
    ]
    assert (federation.clients, federation.train.sizes.tolist()) == (("user01", "user02"), [4, 1])
    assert "differs from the known files" in federation.warnings[0]


def test_every_packing_gives_the_same_data(unpacked, tmp_path):
    for name in ("zip", "nested", "uci-hapt"):
        (tmp_path / name).mkdir()
    plain = shutil.make_archive(tmp_path / "zip" / "hapt", "zip", unpacked.parent)
    with zipfile.ZipFile(tmp_path / "nested" / "hapt.zip", "w") as outer:
        outer.write(plain, "HAPT Data Set.zip")
        outer.writestr("__MACOSX/RawData/._labels.txt", "\0")
    with tarfile.open(tmp_path / "uci-hapt" / "RawData.tar.xz", "w:xz", preset=0) as archive:
        archive.add(unpacked, "RawData")
        archive.addfile(tarfile.TarInfo("README.txt"), io.BytesIO())
    places = (unpacked, tmp_path / "zip", plain, tmp_path / "nested", tmp_path / "uci-hapt", tmp_path)
    assert {load(place).fingerprint for place in places} == {load(unpacked.parent).fingerprint}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("labels.txt", "1 1 1 3 25\n", "does not fit"),
        ("labels.txt", "1 1 13 3 14\n", "does not fit"),
        ("labels.txt", "", "5 numbers on each line"),
        ("acc_exp02_user01.txt", "1 2 3\n4 5\n", "3 numbers on each line"),
        ("gyro_exp02_user01.txt", "1 2 3\n", "equally long"),
        ("hapt.zip", "not a zip", "cannot be read"),
    ],
)
def test_a_damaged_copy_is_refused(unpacked, file, content, message):
    (unpacked / file).write_text(content)
    with pytest.raises(InputError, match=message):
        load(unpacked)


def test_the_real_recordings(shared_data):
    federation = tailorfed.load(shared_data / "uci-hapt").prepare()
    assert (len(federation.clients), federation.schema.input_shape, federation.schema.outputs) == (30, (6, 128), 12)
    assert not federation.warnings
    assert any("of 815,614 samples" in note for note in federation.notes)  # the publisher's labelled samples
    for rows in (federation.train, federation.val, federation.test):
        assert all(set(range(6)) <= set(rows.y[rows.of(client)]) for client in range(30))
