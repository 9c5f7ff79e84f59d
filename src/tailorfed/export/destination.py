"""Putting an export in its place, whole or not at all, and never over anything."""

from __future__ import annotations

import secrets
import shutil
from pathlib import Path

from tailorfed.errors import InputError
from tailorfed.store.files import write_atomically


def check_free(path: Path, *, as_folder: bool) -> None:
    try:
        is_empty_folder = path.is_dir() and not any(path.iterdir())
        if (path.exists() or path.is_symlink()) and not (as_folder and is_empty_folder):
            raise InputError(f"{path} exists, and an export overwrites nothing. Remove it, or give another --out.")
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise _unwritable(path, error) from None
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so {path} cannot be made. Give another --out.")


def place(path: Path, content: bytes | dict[str, bytes | str]) -> None:
    """Writes `content`, which is a file's bytes or a folder's files by name, whole or not at all."""
    target = path.resolve()
    partial = target.with_name(f".export-{secrets.token_hex(4)}.partial")
    try:
        partial.mkdir(parents=True)
    except PermissionError as error:
        raise _unwritable(path, error) from None
    try:
        files = content if isinstance(content, dict) else {"model": content}
        for name, text in files.items():
            write_atomically(partial / name, text)
        check_free(path, as_folder=isinstance(content, dict))  # the export took a while
        if not isinstance(content, dict):
            (partial / "model").rename(target)
            return
        if target.is_dir():
            target.rmdir()  # Windows does not rename over an empty folder
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written ({error.strerror}). Give another --out.")
