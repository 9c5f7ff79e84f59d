"""The audit log. Each entry's seal is a hash of the entry and of the seal before it, so a change breaks the chain."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailorfed.network.coordinator.records.home import Home

_SEALED = "id, time, actor, action, team, team_name, detail"
_LONGEST_DETAIL = 1000


@dataclass(frozen=True)
class LogCheck:
    entries: int
    seal: str  # of the newest entry. Kept elsewhere, it vouches for the log up to there
    fault: str | None  # the first sign of tampering


def append(home: Home, actor: str, action: str, team: int | None, detail: str) -> None:
    """Adds an entry. It holds the team's name itself, since it outlives the team."""
    with home.transaction():
        newest = home.execute("SELECT seal FROM audit ORDER BY id DESC LIMIT 1").fetchone()
        named = home.execute("SELECT name FROM teams WHERE id = ?", team).fetchone()
        entry = (_last_id(home) + 1, time.time(), actor, action, team, named and named[0], detail[:_LONGEST_DETAIL])
        seal = _seal(newest[0] if newest else "", entry)
        home.execute(f"INSERT INTO audit ({_SEALED}, seal) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *entry, seal)


def read(home: Home, team: int | None, before: int | None, most: int, only_teams: bool) -> list[dict[str, Any]]:
    statement = """
        SELECT id, time, actor, action, team_name AS team, detail, seal FROM audit
        WHERE (?1 IS NULL OR audit.team = ?1) AND (?2 IS NULL OR id < ?2) AND (NOT ?3 OR audit.team IS NOT NULL)
        ORDER BY id DESC LIMIT ?4
    """
    return [dict(row) for row in home.execute(statement, team, before, only_teams, most)]


def check_log(home: Home, earlier_seal: str | None = None) -> LogCheck:
    """Follows the chain. Only an `earlier_seal` that was kept elsewhere shows a log that was sealed anew."""
    last_id = _last_id(home)
    rows = home.execute(f"SELECT {_SEALED}, seal FROM audit ORDER BY id").fetchall()
    seals = ["", *(row["seal"] for row in rows)]

    def first_fault() -> str | None:
        for number, (*entry, seal) in enumerate(rows, 1):
            if entry[0] != number:
                return f"Entry {number} was removed."
            if seal != _seal(seals[number - 1], entry):
                return f"Entry {number} was changed or put in afterwards."
        if len(rows) < last_id:
            return f"Entry {len(rows) + 1} and all after it were removed."
        if earlier_seal is not None and earlier_seal.strip().lower() not in seals[1:]:
            return "No entry has that seal, so the log was rewritten or cut short, or is an older copy."
        return None

    return LogCheck(len(rows), str(seals[-1]), first_fault())


def seal_unsealed_log(home: Home) -> None:
    """Seals the log of a home that release 0.1.0 wrote."""
    home.execute("ALTER TABLE audit ADD COLUMN team_name TEXT")
    home.execute("ALTER TABLE audit ADD COLUMN seal TEXT")
    home.execute("UPDATE audit SET team_name = (SELECT name FROM teams WHERE teams.id = audit.team)")
    seal = ""
    for entry in home.execute(f"SELECT {_SEALED} FROM audit ORDER BY id").fetchall():
        seal = _seal(seal, entry)
        home.execute("UPDATE audit SET seal = ? WHERE id = ?", seal, entry["id"])


def _last_id(home: Home) -> int:
    """Returns the highest id that was ever given, which SQLite remembers when rows are deleted."""
    return int(home.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'audit'").fetchone()[0])


def _seal(previous: str, entry: Sequence[Any]) -> str:
    return hashlib.sha256(json.dumps([previous, *entry], default=repr).encode()).hexdigest()
