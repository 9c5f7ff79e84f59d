"""Which files are tables, and their bytes."""

from __future__ import annotations

import gzip
import io
import lzma
import zlib
from pathlib import Path

from tailorfed.data.tables import limits
from tailorfed.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".data", ".txt", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm", ".arff")
_PACKED_ENDINGS = (".gz", ".xz")
_CHUNK = 1 << 24


def split_name(path: Path) -> tuple[str, str]:
    """The stem and the table ending in lower case: `a.b.CSV.gz` gives `a.b` and `.csv`."""
    unpacked = Path(path.stem) if path.suffix.lower() in _PACKED_ENDINGS else path
    return unpacked.stem, unpacked.suffix.lower()


def is_table(path: Path) -> bool:
    """Whether the name is that of a table."""
    return split_name(path)[1] in TABLE_ENDINGS


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked. Packing is told from the content, as browsers often unpack without renaming."""
    try:
        limits.check_unpacked(str(path), path.stat().st_size)
        with path.open("rb") as file:
            content = _read_within_limit(path, file)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        if content.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=io.BytesIO(content)) as packed:
                content = _read_within_limit(path, packed)
        elif content.startswith(b"\xfd7zXZ\x00"):
            with lzma.LZMAFile(io.BytesIO(content)) as squeezed:
                content = _read_within_limit(path, squeezed)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or pack it again.") from None
    if not content or content.isspace():
        raise InputError(f"{path} is empty. Export it again.")
    return content


def _read_within_limit(path: Path, stream: io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        limits.check_unpacked(str(path), content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()
