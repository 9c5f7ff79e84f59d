"""The notes and warnings that are gathered for the user while data is read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field


@dataclass
class Remarks:
    """Sentences for the user. Notes say what was assumed or skipped, and warnings what may be wrong."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _tallies: dict[Hashable, tuple[int, int, Callable[[int], str]]] = field(default_factory=dict)

    def tally(self, about: Hashable, count: int, sentence: Callable[[int], str], *, is_warning: bool = False) -> None:
        """Keeps one remark for all pieces of a table: the first piece's `sentence`, with the sum of their counts."""
        messages = self.warnings if is_warning else self.notes
        place, earlier, sentence = self._tallies.get(about, (len(messages), 0, sentence))
        self._tallies[about] = place, earlier + count, sentence
        messages[place : place + 1] = [sentence(earlier + count)]
