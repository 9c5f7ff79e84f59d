"""A member's own ledger of its row-level privacy budget. It holds whatever the coordinator asks for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tailorfed.errors import InputError
from tailorfed.store.files import read_json, sync_folder, write_json

FORMAT = 1


class Spending:
    """`allowed` is how many rounds of each method the noise was sized for."""

    def __init__(self, path: Path, allowed: int) -> None:
        self._path, self._allowed = path, allowed
        stored: dict[str, Any] = (
            read_json(path, FORMAT, ["allowed", "rounds"]) if path.exists() else {"allowed": allowed, "rounds": {}}
        )
        if stored["allowed"] != allowed:
            raise InputError(
                f"The coordinator now spreads the privacy budget over {allowed:,} rounds, and not the "
                f"{stored['allowed']:,} that it began with. Nothing more is sent. Ask its operator, or leave the team."
            )
        self.rounds: dict[str, int] = stored["rounds"]

    def is_spent(self, label: str) -> bool:
        return self.rounds.get(label, 0) >= self._allowed

    def charge(self, label: str) -> None:
        """Before anything of the round is stored or sent."""
        self.rounds[label] = self.rounds.get(label, 0) + 1
        write_json(self._path, {"format": FORMAT, "allowed": self._allowed, "rounds": self.rounds})
        sync_folder(self._path.parent)
