"""Reads files from a published .tar.gz as a stream, without ever extracting it."""

from __future__ import annotations

import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from tailorfed.errors import InputError


def read_members(path: Path, names: Collection[str], most_bytes: int) -> dict[str, bytes]:
    """Returns the content of the files with these names, in any folder. A longer one is cut just past `most_bytes`."""
    found = {}
    try:
        with tarfile.open(path, "r|gz") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    found[name] = file.read(most_bytes + 1)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace or delete it.") from None
    return found
