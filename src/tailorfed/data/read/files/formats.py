"""Tells which files are tables and in which format, and unpacks them."""

from __future__ import annotations

import gzip
import io
import lzma
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from tailorfed.data import limits
from tailorfed.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".data", ".txt", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm", ".arff")
BLOCK_BYTES = 1 << 16
_PACKED_ENDINGS = (".gz", ".xz")
# These go by the content, because browsers often unpack a file without renaming it.
_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def split_name(path: Path) -> tuple[str, str]:
    """Returns a file's stem, and the ending of its format in lower case.

    Examples:
        >>> split_name(Path("a.b.CSV.gz"))
        ('a.b', '.csv')
    """
    unpacked = Path(path.stem) if path.suffix.lower() in _PACKED_ENDINGS else path
    return unpacked.stem, unpacked.suffix.lower()


def is_table(path: Path) -> bool:
    """Returns whether the file's name is that of a table."""
    return split_name(path)[1] in TABLE_ENDINGS


def format_of(path: Path, file: IO[bytes]) -> Literal["parquet", "workbook", "arff", "delimited"]:
    """Tells the format from the file's name and its first bytes."""
    ending = split_name(path)[1]
    file.seek(0)
    start = file.read(8)
    if start.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an old .xls workbook or has a password. Save it as plain xlsx or CSV.")
    if ending in (".parquet", ".pq") or start.startswith(b"PAR1\x15"):
        return "parquet"
    if ending in (".xlsx", ".xlsm") or start.startswith(b"PK\x03\x04"):
        return "workbook"
    return "arff" if ending == ".arff" else "delimited"


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Yields a file's bytes from its start."""
    file.seek(0)
    while block := file.read(BLOCK_BYTES):
        yield block


@contextmanager
def unpacked_copy(path: Path, *, on_disk: bool) -> Iterator[IO[bytes]]:
    """Gives a copy of a file's content, which can be read several times while others append to the file.

    Only a copy `on_disk` may be larger than the limit.
    """
    with tempfile.TemporaryFile() if on_disk else io.BytesIO() as copy:
        for block in _unpacked_blocks(path):
            if not on_disk:
                limits.check_unpacked(str(path), max(copy.tell() + len(block), path.stat().st_size))
            copy.write(block)
        if all(block.isspace() for block in blocks_of(copy)):
            raise InputError(f"{path} is empty. Export it again.")
        yield copy


def _unpacked_blocks(path: Path) -> Iterator[bytes]:
    opener = None
    try:
        with path.open("rb") as file:
            opener = _OPENERS.get(file.peek(2)[:2])
            with opener(file) if opener else file as stream:
                while block := stream.read(BLOCK_BYTES * 16):
                    yield block
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and opener is None:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or pack it again.") from None
