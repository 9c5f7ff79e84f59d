"""A coordinator's folder and its database. The server and the `team` commands open it side by side."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records import audit
from tailorfed.network.credentials import Address
from tailorfed.store.files import check_format, damaged

FORMAT = 2

_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE teams (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, uid TEXT NOT NULL, created REAL NOT NULL,
    task TEXT NOT NULL, code TEXT NOT NULL, state TEXT NOT NULL, error TEXT, revision INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE trainings (
    team INTEGER PRIMARY KEY REFERENCES teams, round INTEGER NOT NULL DEFAULT 0, rounds INTEGER,
    waiting TEXT NOT NULL DEFAULT '[]', glance TEXT NOT NULL DEFAULT '{}'
);
CREATE TABLE charters (team INTEGER PRIMARY KEY REFERENCES teams, content TEXT NOT NULL);
CREATE TABLE progress (team INTEGER PRIMARY KEY REFERENCES teams, content TEXT NOT NULL);
CREATE TABLE rounds (team INTEGER REFERENCES teams, step INTEGER, content TEXT NOT NULL, PRIMARY KEY (team, step));
CREATE TABLE members (
    id INTEGER PRIMARY KEY AUTOINCREMENT, team INTEGER NOT NULL REFERENCES teams, name TEXT NOT NULL,
    role TEXT NOT NULL, edge TEXT, state TEXT NOT NULL, invitation TEXT UNIQUE, expires REAL, credential TEXT UNIQUE,
    tenure TEXT UNIQUE, train_rows INTEGER, address TEXT, seen REAL, UNIQUE (team, name)
);
CREATE TABLE profiles (member INTEGER PRIMARY KEY REFERENCES members, content TEXT NOT NULL);
CREATE TABLE scores (tenure TEXT PRIMARY KEY, content TEXT, is_news INTEGER NOT NULL DEFAULT 0);
CREATE TABLE sessions (token TEXT PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL,
    team INTEGER REFERENCES teams, detail TEXT NOT NULL
)
"""
# `past_trainings` has a team's earlier trainings, and all other tables describe its latest.
_TO_FORMAT_2 = """
ALTER TABLE teams ADD COLUMN training INTEGER NOT NULL DEFAULT 1;
ALTER TABLE teams ADD COLUMN task_id TEXT NOT NULL DEFAULT '';
ALTER TABLE teams ADD COLUMN request TEXT;
ALTER TABLE teams ADD COLUMN defined REAL;
CREATE TABLE past_trainings (
    team INTEGER REFERENCES teams, number INTEGER, summary TEXT NOT NULL, charter TEXT, progress TEXT,
    PRIMARY KEY (team, number)
);
CREATE TABLE accounts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE COLLATE NOCASE, role TEXT NOT NULL, password TEXT,
    created REAL NOT NULL
);
CREATE TABLE tokens (
    token TEXT PRIMARY KEY, account INTEGER NOT NULL REFERENCES accounts, label TEXT NOT NULL, created REAL NOT NULL,
    expires REAL, UNIQUE (account, label)
);
DROP TABLE sessions;
CREATE TABLE sessions (
    token TEXT PRIMARY KEY, account INTEGER NOT NULL REFERENCES accounts, proof TEXT NOT NULL, expires REAL NOT NULL
);
INSERT INTO accounts (name, role, created) VALUES ('admin', 'admin', strftime('%s'))
"""


class NotFoundError(InputError):
    status = 404


class Home:
    """A coordinator's folder. Each thread gets its own connection to the database."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool = False) -> None:
        self.path = Path(path).expanduser()
        self.database = self.path / "coordinator.sqlite"
        self.password = self.path / "console-password"
        self.metrics_token = self.path / "metrics-token"
        self.tls = self.path / "tls"
        self.pulse = self.path / ".pulse"  # touched while the server runs
        self._threads = threading.local()
        if not self.database.exists():
            self._make(create)
        try:
            self._migrate()
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.database} cannot be opened ({error})") from None
        except sqlite3.DatabaseError as error:
            raise damaged(self.database, error) from None

    def _make(self, create: bool) -> None:
        if not create:
            raise InputError(f"{self.path} is no coordinator's home. Give the folder that `tailorfed serve` has.")
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (self.path / "run.json").exists():
                raise InputError(f"{self.path} is a run folder. Give the coordinator a folder of its own.")
            self.database.touch(mode=0o600)
        except OSError as error:
            raise InputError(f"{self.path} cannot be made: {error.strerror}. Choose another folder.") from None

    def _migrate(self) -> None:
        for before, statements in enumerate((_SCHEMA, _TO_FORMAT_2)):
            if self._format() == before:
                with self.transaction():
                    if self._format() == before:  # unless another process came first
                        for statement in statements.split(";"):
                            self.execute(statement)
                        if statements is _TO_FORMAT_2:
                            audit.seal_unsealed_log(self)
                        self.execute(f"PRAGMA user_version = {before + 1}")
        check_format(self._format(), FORMAT, self.database)

    def _format(self) -> int:
        return int(self.execute("PRAGMA user_version").fetchone()[0])

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._threads, "connection"):
            self._threads.connection = sqlite3.connect(self.database, timeout=30, isolation_level=None)
            self._threads.connection.row_factory = sqlite3.Row
            self._threads.connection.execute("PRAGMA synchronous = FULL")
            # A rollback journal, since WAL needs shared memory, which network file systems lack. A home in WAL mode
            # is converted, unless another process has it open.
            with suppress(sqlite3.OperationalError):
                self._threads.connection.execute("PRAGMA journal_mode = TRUNCATE")
        return self._threads.connection

    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Runs the block atomically, with one writer at a time. A nested transaction is part of the outer one."""
        if self._connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.execute("ROLLBACK")

    def team_folder(self, team: int) -> Path:
        """Returns a team's folder. It is named by number, since a team's name is free text."""
        return self.path / "teams" / str(team)

    def record_address(self, address: Address) -> None:
        self.execute("REPLACE INTO facts VALUES ('address', ?)", json.dumps(asdict(address)))

    def address(self) -> Address:
        row = self.execute("SELECT value FROM facts WHERE name = 'address'").fetchone()
        if row is None:
            raise InputError(f"The coordinator has no address yet. Start it first: tailorfed serve {self.path}")
        return Address(**json.loads(row[0]))

    def audit(self, actor: str, action: str, team: int | None = None, detail: str = "") -> None:
        """Adds an entry to the audit log."""
        audit.append(self, actor, action, team, detail)

    def audit_log(self, team: int | None = None, *, before: int | None = None, most: int = -1) -> list[dict[str, Any]]:
        """Returns the entries of one team or of all, newest first."""
        return audit.read(self, team, before, most, only_teams=False)
