"""A member's own ledger of its row-level privacy budget. It holds whatever the coordinator asks for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tailorfed.errors import InputError
from tailorfed.store.files import read_json, sync_folder, write_json

FORMAT = 1


class BudgetLedger:
    """Counts each method's rounds. `allowed` is how many of them the noise was sized for.

    A new ledger starts from `before`, since the same rows may have trained from another folder.
    """

    def __init__(self, path: Path, allowed: int, before: dict[str, int]) -> None:
        self._path = path
        self._allowed = allowed
        before = {label: max(rounds, 0) for label, rounds in before.items()}  # they are the coordinator's word
        stored: dict[str, Any] = {"allowed": allowed, "rounds": before}
        stored = read_json(path, FORMAT, list(stored)) if path.exists() else stored
        if stored["allowed"] != allowed:
            raise InputError(
                f"The coordinator now spreads the privacy budget over {allowed:,} rounds, and not the "
                f"{stored['allowed']:,} that it began with. Nothing more is sent. Ask its operator, or leave the team."
            )
        self.rounds: dict[str, int] = stored["rounds"]

    def is_spent(self, label: str) -> bool:
        return label in self.rounds and self.rounds[label] >= self._allowed

    def charge(self, label: str) -> None:
        """Counts one round. Call it before anything of the round is stored or sent."""
        if label not in self.rounds:  # it sends nothing
            return
        self.rounds[label] += 1
        write_json(self._path, {"format": FORMAT, "allowed": self._allowed, "rounds": self.rounds})
        sync_folder(self._path.parent)
