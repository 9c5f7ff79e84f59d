"""A member's work on disk: for each order, the states that it led to and the reply that was made with them.

Both are stored before the reply is sent. A state counts only once a later order names it as its base.
"""

from __future__ import annotations

from pathlib import Path

from tailorfed.core.record import Record
from tailorfed.errors import InputError
from tailorfed.network.payloads import Payload, open_payload
from tailorfed.store.files import delete_later, write_durably


class WorkStore:
    def __init__(self, folder: Path, device: str) -> None:
        self._folder = folder
        self._device = device
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._stored = {path.stem for path in folder.iterdir()}
        self._latest: tuple[str, Record] | None = None

    def _path(self, instruction: str) -> Path:
        return self._folder / f"{instruction}.safetensors"

    def state(self, instruction: str | None, label: str) -> Record | None:
        """None where the method starts afresh, or keeps nothing."""
        if instruction is None:
            return None
        if self._latest and self._latest[0] == instruction:
            return vars(self._latest[1]).get(label)
        try:
            return vars(open_payload(self._path(instruction)).tree(self._device).states).get(label)
        except (ValueError, FileNotFoundError):
            raise InputError(
                f"{self._path(instruction)} is missing or damaged, and the team goes on from it. Restore it; or ask "
                "for a new invitation, and join with a new --out to start afresh."
            ) from None

    def reply(self, instruction: str) -> Payload | None:
        """If this order has been worked already."""
        if instruction not in self._stored:
            return None
        try:
            opened = open_payload(self._path(instruction))
            return Payload(opened.message, opened.tree().answers)
        except ValueError:
            return None

    def put(self, instruction: str, message: str, states: Record, answers: Record) -> Payload:
        write_durably(self._path(instruction), Payload(message, Record(states=states, answers=answers)))
        self._stored.add(instruction)
        self._latest = (instruction, states) if vars(states) else self._latest
        return Payload(message, answers)

    def keep_only(self, instructions: set[str]) -> None:
        delete_later(map(self._path, self._stored - instructions))
        self._stored &= instructions
