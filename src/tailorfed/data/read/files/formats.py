"""Which files are tables, and their bytes."""

from __future__ import annotations

import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from tailorfed.data.read.files.limits import check_unpacked
from tailorfed.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".data", ".txt", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm", ".arff")
_PACKED_ENDINGS = (".gz", ".xz")
_PACKINGS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\x00": lzma.open}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_BLOCK = 1 << 20


def split_name(path: Path) -> tuple[str, str]:
    """The stem and the table ending in lower case: `a.b.CSV.gz` gives `a.b` and `.csv`."""
    unpacked = Path(path.stem) if path.suffix.lower() in _PACKED_ENDINGS else path
    return unpacked.stem, unpacked.suffix.lower()


def is_table(path: Path) -> bool:
    """Whether the name is that of a table."""
    return split_name(path)[1] in TABLE_ENDINGS


def format_of(path: Path, start: bytes, end: bytes) -> Literal["parquet", "workbook", "arff", "delimited"]:
    """By its name, and the bytes with which it starts and ends."""
    ending = split_name(path)[1]
    if start.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an old .xls workbook or has a password. Save it as plain xlsx or CSV.")
    if ending in (".parquet", ".pq") or (start.startswith(b"PAR1") and end.endswith(b"PAR1")):
        return "parquet"
    if ending in (".xlsx", ".xlsm") or start.startswith(b"PK\x03\x04"):
        return "workbook"
    return "arff" if ending == ".arff" else "delimited"


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked."""
    content = io.BytesIO()
    with suppress(OSError):  # which reading reports
        check_unpacked(str(path), path.stat().st_size)
    for block in unpacked_blocks(path):
        check_unpacked(str(path), content.tell() + len(block))
        content.write(block)
    return content.getvalue()


def unpacked_blocks(path: Path) -> Iterator[bytes]:
    """Packing is told from the content, as browsers often unpack without renaming."""
    is_packed = False
    try:
        with path.open("rb") as file:
            start = file.peek(8)
            unpack = next((opener for mark, opener in _PACKINGS.items() if start.startswith(mark)), None)
            is_packed = bool(unpack)
            with unpack(file) if unpack else file as stream:
                while block := stream.read(_BLOCK):
                    yield block
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and not is_packed:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or pack it again.") from None
