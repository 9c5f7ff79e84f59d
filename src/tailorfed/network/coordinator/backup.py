"""Copies a whole home into one file while it is served, and makes a home from such a file.

A backup is the home as a power cut at one moment would have left it, and a coordinator loses nothing by those. That
moment is while this holds the database's write lock. It knows nothing else of the home's layout.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import read_fact, write_fact
from tailorfed.store.files import exclusive, sync_folder, write_atomically

RESTORED = "restored"  # a file among a training's server states, with the time of the last restore
_DATABASE = "coordinator.sqlite"
_LAST_BACKUP = "last backup"
_OF_A_DATABASE = ("-journal", "-wal", "-shm")


def last_backup(home: Home) -> str | None:
    """Returns a value that changes with every backup and restore."""
    return read_fact(home, _LAST_BACKUP)


def back_up(home: Home, file: Path, actor: str) -> None:
    """Writes the backup, which only its owner can read. An earlier one at that path is replaced once this is whole."""
    if file.resolve().is_relative_to(home.path.resolve()):
        raise InputError(f"{file} is inside the home, and would be lost with it. Choose another place.")
    if file.exists() and not _is_backup(file):
        raise InputError(f"{file} exists and is no backup, so it is not replaced. Name a new file.")
    if not file.parent.is_dir():
        raise InputError(f"There is no folder {file.parent}. Make it, or choose another place.")
    frozen = home.path / ".backup"
    with exclusive(home.path / ".backup.lock", f"Another backup of {home.path} is being made. Wait for it."):
        shutil.rmtree(frozen, ignore_errors=True)  # of a backup that was killed
        try:
            with tempfile.NamedTemporaryFile(prefix=f".{file.name}.", dir=file.parent, delete=False) as partial:
                try:
                    with home.transaction():
                        _freeze(home.path, frozen)
                        write_fact(home, _LAST_BACKUP, str(time.time_ns()))
                        home.audit(actor, "made a backup", detail=str(file))
                    with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
                        for path in sorted(frozen.rglob("*")):
                            archive.write(path, path.relative_to(frozen))
                    partial.flush()
                    os.fsync(partial.fileno())
                    partial.close()
                    Path(partial.name).replace(file)
                finally:
                    Path(partial.name).unlink(missing_ok=True)
        finally:
            shutil.rmtree(frozen, ignore_errors=True)
    sync_folder(file.parent)


def _is_backup(file: Path) -> bool:
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(file) as archive:
        return _DATABASE in archive.namelist()
    return False


def _freeze(folder: Path, into: Path) -> None:
    """Links the files, which takes no time. A home's files are replaced or deleted, and never changed in place."""
    into.mkdir(mode=0o700)
    for path in _lasting(folder):
        target = into / path.name
        with suppress(FileNotFoundError):  # the last commit no longer needs it
            if path.is_dir():
                _freeze(path, target)
            elif path.suffix == ".sqlite":
                with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(target)) as copy:
                    source.backup(copy)
            elif path.stat().st_dev == into.stat().st_dev:
                target.hardlink_to(path.resolve())
            else:  # such as a secret that is mounted or linked from elsewhere
                shutil.copyfile(path, target)


def _lasting(folder: Path) -> Iterator[Path]:
    """Yields all but locks, files that are being written, and the open round's uploads, which members send again."""
    for path in folder.iterdir():
        if not (
            path.name.startswith(".") or path.name.endswith(_OF_A_DATABASE) or path.name in ("inbox", "lost+found")
        ):
            yield path


def restore(file: Path, path: Path, actor: str) -> Home:
    """Makes a home from a backup, in a folder that is new or empty."""
    if not _is_backup(file):
        state = "is no backup of a coordinator, or is cut short" if file.exists() else "does not exist"
        raise InputError(f"{file} {state}. Give a file that `tailorfed backup` wrote.")
    if path.exists() and (not path.is_dir() or any(_lasting(path))):
        raise InputError(f"{path} is not empty, and nothing is overwritten. Move it away, or name a new folder.")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=path) as scratch:
        unpacked = Path(scratch)
        _unpack(file, unpacked)
        _mark_restored(unpacked, f"from {file}", actor)
        # The database comes last, since only with it is the folder a home.
        for entry in sorted(_lasting(unpacked), key=lambda entry: entry.name == _DATABASE):
            entry.rename(path / entry.name)
    sync_folder(path)
    return Home(path)


def _unpack(file: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)  # which checks each file's checksum, and writes nothing outside the folder
    except (zipfile.BadZipFile, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{file} is damaged ({error}). Nothing was restored. Use an earlier backup.") from None
    for path in folder.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
        if path.is_dir():
            sync_folder(path)
        else:
            with path.open("rb+") as written:
                os.fsync(written.fileno())


def _mark_restored(folder: Path, detail: str, actor: str) -> None:
    for servers in folder.rglob("servers"):
        write_atomically(servers / RESTORED, str(int(time.time())), private=True)
    home = Home(folder)
    with home.transaction():
        write_fact(home, _LAST_BACKUP, str(time.time_ns()))  # so that the same backup can be restored once more
        home.audit(actor, "restored the home", detail=detail)
