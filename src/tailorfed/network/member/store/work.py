"""A member's work on disk: for each instruction, the states that it led to, its reply, and the traffic so far.

All three are stored before the reply is sent. A state counts only once a later instruction names it as its base.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch

from tailorfed.core.tensors.record import Record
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
        self._traffic: dict[str, tuple[int, int]] = {}
        self._last_written: str | None = None  # whose file has the traffic, so that it is not deleted
        self._read_traffic()

    def _read_traffic(self) -> None:
        """Takes the largest count that is stored, which is the latest."""
        for stored in self._stored:
            try:
                counts = vars(open_payload(self._path(stored)).tree()).get("traffic", Record())
            except (ValueError, FileNotFoundError):  # a file that the team needs is reported when it is asked for
                continue
            traffic = {label: tuple(count.tolist()) for label, count in vars(counts).items()}
            if sum(map(sum, traffic.values())) > sum(map(sum, self._traffic.values())):
                self._traffic = traffic
                self._last_written = stored

    def traffic(self, label: str) -> tuple[int, int]:
        """Returns the bytes of this method that the member has sent and received."""
        return self._traffic.get(label, (0, 0))

    def count_traffic(self, sizes: Mapping[str, tuple[int, int]]) -> None:
        """Adds a round's bytes, by method. They are stored by the next `put`, so a round counts once."""
        for label, (up, down) in sizes.items():
            earlier_up, earlier_down = self.traffic(label)
            self._traffic[label] = (earlier_up + up, earlier_down + down)

    def _path(self, instruction: str) -> Path:
        return self._folder / f"{instruction}.safetensors"

    def state(self, instruction: str | None, label: str) -> Record | None:
        """Returns a method's state after an instruction, or None where it starts afresh or keeps nothing."""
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
        """Returns the stored reply, if this instruction has been done already."""
        if instruction not in self._stored:
            return None
        try:
            opened = open_payload(self._path(instruction))
            return Payload(opened.message, opened.tree().answers)
        except ValueError:
            return None

    def put(self, instruction: str, message: str, states: Record, answers: Record) -> Payload:
        traffic = Record(**{label: torch.tensor(count) for label, count in self._traffic.items()})
        write_durably(
            self._path(instruction), Payload(message, Record(states=states, answers=answers, traffic=traffic))
        )
        self._last_written = instruction
        self._stored.add(instruction)
        self._latest = (instruction, states) if vars(states) else self._latest
        return Payload(message, answers)

    def keep_only(self, instructions: set[str]) -> None:
        if self._last_written:
            instructions = instructions | {self._last_written}
        delete_later(map(self._path, self._stored - instructions))
        self._stored &= instructions
