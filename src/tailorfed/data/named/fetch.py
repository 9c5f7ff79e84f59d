"""Finds a named set's files, and downloads them once."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tailorfed.errors import InputError

_TIMEOUT_SECONDS = 20


def given_folder(data_dir: str | None) -> Path | None:
    chosen = data_dir or os.environ.get("TAILORFED_DATA")
    if not chosen:
        return None
    folder = Path(chosen).expanduser()
    if data_dir and not folder.is_dir():
        raise InputError(f"--data-dir {data_dir!r} is not a folder. Name the folder that has the data set's files.")
    return folder


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tailorfed" / name


def places(name: str, data_dir: str | None) -> list[Path]:
    """Returns where the files of the set may be, best first. The user's folder is only ever read."""
    folder = given_folder(data_dir)
    return [*([folder / name, folder] if folder else []), cache_folder(name)]


def download(name: str, url: str, data_dir: str | None, is_genuine: Callable[[Path], bool]) -> Path:
    """Returns the file at `url` from the cache. It is stored there only when it is whole and has the right checksum."""
    path = cache_folder(name) / url.rpartition("/")[2]
    if path.is_file() and is_genuine(path):
        return path
    import pooch

    folder = given_folder(data_dir)
    looked = f"{folder} does not have {name}, and it" if folder else name
    advice = "Put the set's files in a folder and name that with --data-dir or TAILORFED_DATA."
    print(f"Downloading {url} to {path.parent}", file=sys.stderr)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch) / path.name
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=1 << 16)(url, str(partial), None)
            if not is_genuine(partial):
                raise InputError(f"The download of {url} has the wrong checksum and was discarded. Try again. {advice}")
            partial.replace(path)
    except OSError as error:  # the errors of requests are among these
        reason = error.strerror or type(error).__name__
        raise InputError(
            f"{looked} could not be downloaded from {url} to {path.parent} ({reason}). {advice}"
        ) from error
    return path
