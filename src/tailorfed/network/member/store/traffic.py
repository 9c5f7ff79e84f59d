"""A member's own count of the models that it has sent and received, for its report."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailorfed.store.files import read_json, write_json

FORMAT = 1


class TrafficCount:
    """Bytes by method, as (up, down). An order that is worked again after a crash counts once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stored: dict[str, Any] = {"format": FORMAT, "order": None, "before": {}, "last": {}}
        if path.exists():
            self._stored = read_json(path, FORMAT, list(self._stored))

    def count(self, instruction: str, sizes: Mapping[str, tuple[int, int]]) -> None:
        if instruction != self._stored["order"]:
            self._stored["before"] = {label: self.of(label) for label in self._labels()}
        self._stored |= {"order": instruction, "last": dict(sizes)}
        write_json(self._path, self._stored, indent=None)

    def of(self, label: str) -> tuple[int, int]:
        (up, down), (last_up, last_down) = (self._stored[part].get(label, (0, 0)) for part in ("before", "last"))
        return up + last_up, down + last_down

    def _labels(self) -> set[str]:
        return {*self._stored["before"], *self._stored["last"]}
