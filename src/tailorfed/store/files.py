"""Writing files so that a crash or a full disk leaves either the old one or the new one."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailorfed.errors import InputError

_DELETER = ThreadPoolExecutor(1)


def write_atomically(path: Path, content: bytes | str | Iterable[bytes | memoryview], *, private: bool = False) -> None:
    """Replaces the file in one step. A `private` file is readable only by its owner from the first byte."""
    content = content.encode() if isinstance(content, str) else content
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_durably(path: Path, content: Iterable[bytes]) -> None:
    """Writes a new file that nothing relies on until this returns. It is quicker than `write_atomically`."""
    with path.open("wb") as file:
        file.writelines(content)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def delete_later(paths: Iterable[Path]) -> None:
    """Deletes files in the background, so that a round need not wait. Their names must not be used again."""
    for path in paths:
        _DELETER.submit(path.unlink, missing_ok=True)


def sync_folder(path: Path) -> None:
    """Makes the folder's new names outlast a power cut. Windows cannot, and need not."""
    if os.name == "posix":
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def exclusive(path: Path, refusal: str, patience: float = 0) -> Iterator[None]:
    """Holds a lock, or after `patience` seconds raises `refusal` as an `InputError`.

    The system drops the lock however the process ends.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=patience)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def write_json(path: Path, content: Any, *, indent: int | None = 1, private: bool = False) -> None:
    write_atomically(path, json.dumps(content, indent=indent, allow_nan=False) + "\n", private=private)


def read_json(path: Path, newest_format: int, keys: Sequence[str]) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise damaged(path, error) from None
    check_format(content.get("format") if isinstance(content, dict) else None, newest_format, path)
    if absent := [key for key in keys if key not in content]:
        raise damaged(path, f"it has no {absent[0]!r}")
    return content


def check_format(found: object, newest: int, path: Path) -> None:
    if not isinstance(found, int) or found < 1:
        raise damaged(path, "it has no format number")
    if found > newest:
        raise InputError(f"{path} has format {found}, and this tailorfed reads up to {newest}. Upgrade tailorfed.")


def damaged(path: Path, cause: object) -> InputError:
    state = f"is damaged ({cause})" if path.exists() else "is missing"
    return InputError(f"{path} {state}. Restore it from a copy, or train again into a new folder.")
