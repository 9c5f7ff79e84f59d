"""UCI HAPT: 30 people with a phone on the waist, its accelerometer and gyroscope read at 50 Hz.

By Reyes-Ortiz, Anguita, Oneto, Parra and Samà (Neurocomputing 2015), who prohibit commercial use.
"""

from __future__ import annotations

import hashlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from tailorfed.data.examples import Examples, Target
from tailorfed.data.named.fetch import download, places
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners, number_names
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION

_ZIP = "smartphone+based+recognition+of+human+activities+and+postural+transitions.zip"
URL = f"https://archive.ics.uci.edu/static/public/341/{_ZIP}"
# SHA-256 of the unpacked numbers, which holds for copies that were packed anew or have other line ends.
CHECKSUM = "d6b49160f53f6ea94db3c1e98f7283a72ec5df8f314b0780665fc7be1355225a"
FOLDER_NAMES = ("hapt", "uci-hapt")
WINDOW = 128
CHANNELS = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
CLASSES = (
    *("walking", "walking_upstairs", "walking_downstairs", "sitting", "standing", "laying"),
    *("stand_to_sit", "sit_to_stand", "sit_to_lie", "lie_to_sit", "stand_to_lie", "lie_to_stand"),
)
_LABELS = "labels.txt"
_WANTED = re.compile(r"(?:acc|gyro)_exp\d\d_user\d\d\.txt|labels\.txt")
_COPIES = ("RawData", "HAPT Data Set/RawData", "RawData.tar.xz", _ZIP, "HAPT Data Set.zip", "hapt.zip", ".")
_MOST_BYTES = 1 << 28  # of all that is read; the published files have half as many

Files = dict[str, np.ndarray]


def copy_in(folder: Path) -> Path | None:
    """Returns the set's archive in a folder, or its folder of text files."""
    paths = (folder / name for name in _COPIES)
    return next((path for path in paths if path.is_file() or any(path.glob("acc_exp*_user*.txt"))), None)


def _zipped(file: Path | IO[bytes], depth: int = 0) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                if name.lower().endswith(".zip") and not depth and "__MACOSX" not in name:  # as UCI packs some sets
                    yield from _zipped(io.BytesIO(member.read(_MOST_BYTES)), 1)
                else:
                    yield name, member


def _members(copy: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields the files of a copy. Archives are read in memory, and never extracted."""
    if copy.is_dir():
        for path in filter(Path.is_file, copy.glob("*.txt")):
            with path.open("rb") as file:
                yield path.name, file
    elif zipfile.is_zipfile(copy):
        yield from _zipped(copy)
    else:
        with tarfile.open(copy, "r|*") as archive:
            for member in archive:
                if member.isfile() and (packed := archive.extractfile(member)):
                    yield member.name, packed


def _numbers(content: bytes, name: str, copy: Path) -> np.ndarray:
    import pyarrow as pa  # several times faster than numpy.loadtxt
    import pyarrow.compute as pc

    columns, dtype = (5, "<i8") if name == _LABELS else (3, "<f4")
    content = content.strip()
    with suppress(ValueError):
        cells = pc.ascii_split_whitespace(pa.array([content]).cast(pa.string())).flatten()
        numbers = cells.cast(pa.int64() if name == _LABELS else pa.float64()).to_numpy()
        if (np.abs(numbers) < 1e9).all():
            return numbers.astype(dtype).reshape(content.count(b"\n") + 1, columns)
    raise InputError(f"{name} in {copy} must have {columns} numbers on each line. Replace or delete that copy.")


def _read_files(copy: Path) -> Files:
    files = {}
    room = _MOST_BYTES
    try:
        for path, file in _members(copy):
            if _WANTED.fullmatch(name := PurePosixPath(path).name):
                content = file.read(room)
                if (room := room - len(content)) <= 0:
                    raise InputError(f"{copy} is far larger than hapt. Replace or delete it.")
                files[name] = _numbers(content, name, copy)
    except (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, OSError, EOFError, RuntimeError) as error:
        raise InputError(f"{copy} cannot be read ({error}). Replace or delete it.") from None
    if _LABELS not in files:
        raise InputError(f"{copy} has no {_LABELS} of hapt. Replace or delete it.")
    return files


def _checksum(files: Files) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode() + files[name].tobytes())
    return digest.hexdigest()


def _is_genuine(path: Path) -> bool:
    try:
        return _checksum(_read_files(path)) == CHECKSUM
    except InputError:
        return False


def _find(data_dir: str | None) -> Path:
    if data_dir and Path(data_dir).is_file():
        return Path(data_dir)
    folders = [*places("hapt", data_dir)[:-1], *places("uci-hapt", data_dir)[:1], *places("hapt", None)[-1:]]
    return next(filter(None, map(copy_in, folders)), None) or download("hapt", URL, data_dir, _is_genuine)


def _recording(files: Files, experiment: int, user: int, copy: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the six channels, and each sample's class number or -1."""
    name = f"exp{experiment:02}_user{user:02}.txt"
    acc = files.get(f"acc_{name}")
    gyro = files.get(f"gyro_{name}")
    if acc is None or gyro is None or len(acc) != len(gyro):
        raise InputError(f"{copy} must have acc_{name} and gyro_{name}, equally long. Replace or delete that copy.")
    labels = np.full(len(acc), -1)
    segments = files[_LABELS]
    for activity, first, last in segments[(segments[:, :2] == (experiment, user)).all(axis=1), 2:]:
        if not (1 <= activity <= len(CLASSES) and 1 <= first <= last <= len(acc)):
            raise InputError(f"{_LABELS} in {copy} does not fit acc_{name}. Replace or delete that copy.")
        labels[first - 1 : last] = activity - 1  # the file counts from 1, and includes both ends
    return np.hstack([acc, gyro]), labels


def read(options: DataOptions) -> Examples:
    # These bring in pandas, which the other sets do without.
    from tailorfed.data.encode.signal_encoder import SignalFormat
    from tailorfed.data.encode.table_encoder import Reading
    from tailorfed.data.signals.timeline import changes
    from tailorfed.data.signals.windows import Samples, cut, default_stride

    copy = _find(options.data_dir)
    files = _read_files(copy)
    recorded = np.unique(files[_LABELS][:, :2], axis=0).tolist()
    values, labels = zip(*(_recording(files, experiment, user, copy) for experiment, user in recorded), strict=True)
    recording = np.repeat(np.arange(len(recorded)), list(map(len, labels)))
    label = np.concatenate(labels)
    owners = Owners(*number_names([f"user{user:02}" for _, user in recorded], recording))
    target = Target("activity", CLASSIFICATION, label, CLASSES)
    samples = Samples("hapt", np.concatenate(values), target, owners, changes(recording), label >= 0)
    window = options.window or WINDOW
    stride = options.stride or default_stride(window)
    format = SignalFormat(channels=CHANNELS, window=window, stride=stride, reading=Reading(layouts=(CHANNELS,)))
    examples = cut(samples, format)
    credit = "hapt is by Reyes-Ortiz, Anguita, Oneto, Parra and Samà (2015), who prohibit commercial use."
    differs = () if _checksum(files) == CHECKSUM else (f"{copy} differs from the known files of hapt.",)
    return replace(examples, notes=(credit, *examples.notes), warnings=(*differs, *examples.warnings))
