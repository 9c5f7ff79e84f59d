"""A member's file in a team that follows a stream."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tailorfed.data.feed import Chunk
from tailorfed.data.schema import Schema
from tailorfed.data.sites import SiteData
from tailorfed.errors import InputError

_OF_LINES = {".csv", ".tsv", ".txt", ".data"}


class GrowingFile:
    """While it cannot be used, it offers no new rows, and says why."""

    def __init__(self, path: Path, read: Callable[[], SiteData], schema: Schema, warn: Callable[[str], None]) -> None:
        self._path, self._read, self._warn, self.schema = path.expanduser(), read, warn, schema
        self._stamp: tuple[int, int] | None = None
        self.rows: Chunk | None = None
        self._usable = 0

    def has_changed(self) -> bool:
        return self._look() != self._stamp

    def following(self, seen: int, checksum: int, most: int) -> Chunk | None:
        """The next rows after the `seen` that have this checksum."""
        if self._usable - seen < most and self.has_changed():
            self._renew(seen, checksum)
        if self.rows is None or self._usable <= seen:
            return None
        return Chunk(*(values[seen : min(seen + most, self._usable)].copy() for values in self.rows))

    def _renew(self, seen: int, checksum: int) -> None:
        self._stamp = self._look()
        try:
            site, is_cut_off = self._read(), self._ends_within_a_line() or self.has_changed()  # while it was read
            federation, times = site.in_time_order(self.schema)
            rows = Chunk(federation.train.x, federation.train.y, times)
            if seen and (len(times) < seen or Chunk(*(values[:seen] for values in rows)).checksum(0) != checksum):
                raise InputError(
                    f"The first {seen:,} rows of {self._path} are not those that the team has learned from: some were "
                    "changed or removed, or new ones have an earlier time. Put them back."
                )
        except (InputError, OSError) as error:
            if self.rows is None:
                raise
            self._warn(f"Warning: {error} Until the file is mended, its new rows wait.")
        else:
            self.rows, self._usable, self.schema = rows, len(times) - is_cut_off, federation.schema

    def _look(self) -> tuple[int, int]:
        try:
            found = self._path.stat()
        except OSError:
            return 0, 0
        return found.st_mtime_ns, found.st_size

    def _ends_within_a_line(self) -> bool:
        """Its last row may then be half written."""
        if self._path.suffix.lower() not in _OF_LINES:
            return False
        with self._path.open("rb") as file:
            file.seek(-2, 2)
            return not file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
