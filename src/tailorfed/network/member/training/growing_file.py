"""A member's file in a team that follows a stream, to which rows are appended."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tailorfed.data.schema import Schema
from tailorfed.data.sites import SiteData
from tailorfed.data.streams.feed import Chunk, Feed
from tailorfed.errors import InputError


class GrowingFile:
    """Reads the file again when it has changed. While it cannot be used, it has no new rows, and `warn` says why."""

    def __init__(self, path: Path, read: Callable[[], SiteData], schema: Schema, warn: Callable[[str], None]) -> None:
        self._path = path.expanduser()
        self._read = read
        self._warn = warn
        self._schema = schema
        self._stamp: tuple[int, int] | None = None
        self.feed: Feed | None = None
        self._size = 0

    def has_changed(self) -> bool:
        """Returns whether the file has changed since it was last read."""
        return self._stamp_now() != self._stamp

    def next_rows(self, seen: int, checksum: int, most: int, fewest: int = 1) -> Chunk | None:
        """Returns the next rows, or None if too few have come.

        Args:
            seen: How many rows the member has had.
            checksum: The checksum of those, which the file must still begin with.
            most: The most rows to return.
            fewest: The fewest rows to return.
        """
        if self._size - seen < most and self.has_changed():
            self._read_again(seen, checksum)
        if self.feed is None or self._size - seen < fewest:
            return None
        return self.feed.chunk(0, seen, min(seen + most, self._size))

    def _read_again(self, seen: int, checksum: int) -> None:
        self._stamp = self._stamp_now()
        try:
            feed = self._read().feed(self._schema)
            if not feed.begins_with(0, seen, checksum):
                raise InputError(
                    f"The first {seen:,} rows of {self._path} are not those that the team has learned from: some were "
                    "changed or removed, or new ones have an earlier time. Put them back."
                )
        except (InputError, OSError) as error:
            if self.feed is None:
                raise
            self._warn(f"Warning: {error} Until the file is mended, its new rows wait.")
        else:
            self.feed = feed
            self._size = int(feed.timeline.sizes[0])

    def _stamp_now(self) -> tuple[int, int]:
        try:
            found = self._path.stat()
        except OSError:
            return 0, 0
        return found.st_mtime_ns, found.st_size
