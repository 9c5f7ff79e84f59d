"""A temporary SQLite database, which holds and sorts more rows than fit in memory."""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Scratch:
    """A database in a temporary file, which not even a killed process leaves behind."""

    def __init__(self, *statements: str) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # any thread may collect it
        weakref.finalize(self, self._database.close)
        for statement in ("PRAGMA temp_store = FILE", "PRAGMA journal_mode = OFF", *statements):
            self.ask(statement)

    def ask(self, statement: str, *values: Any) -> list[Any]:
        """Runs a statement, and returns all its rows."""
        with _on_disk():
            return self._database.execute(statement, values).fetchall()

    def add(self, table: str, width: int, rows: Iterable[Sequence[Any]]) -> None:
        """Appends rows of `width` values to a table."""
        with _on_disk():
            self._database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * width)})", rows)


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"a temporary file could not be written or read ({error}); TMPDIR says where it goes") from error
