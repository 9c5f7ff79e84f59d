"""The coordinator's side of a secure sum.

Whom each stage closed with is on disk before the next one opens. So a restart gives the same orders, and never asks
members to unmask for other survivors.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from tailorfed.core.record import Record
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.training.exchanges import Answered, Wanted, exactly, exchange
from tailorfed.network.payloads import Payload, TensorSpec, open_payload
from tailorfed.network.protocol import Exchange, InstructionKind, SumName
from tailorfed.privacy.recovery import SHARE_BYTES
from tailorfed.privacy.secure_sum import SEALED_BYTES, SumRefused, routed, unmasked_words
from tailorfed.privacy.words import decoded, word_count
from tailorfed.store.files import damaged, sync_folder, write_atomically

_STAGES = ("share", "mask", "unmask")
# They keep the orders' ids apart from each other, and from those of asynchronous jobs.
_MARKS = {"update": "", "search": "a", "scores": "c", "final": "f"}

_Outcome = tuple[dict[int, dict[int, bytes]], Record]  # of a stage: pieces by the seats that answered, and tensors


class _Closed(BaseModel):
    """A stage's outcome. Its parcel has the format's number."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")

    pieces: dict[int, dict[int, bytes]]  # by the seats that answered in time


@dataclass(frozen=True)
class Piece:
    """One vector of a sum."""

    size: int
    is_wide: bool = True
    empty_at: Collection[int] = ()  # seats that add only zeros to it, and so hide nobody


class SecureSum:
    """One sum of several vectors, which so all have the same members. `pieces` are by the names that members use."""

    def __init__(self, c: Campaign, name: SumName, pieces: Mapping[str, Piece]) -> None:
        self._c = c
        self._name = name
        self._pieces = pieces
        self._rules = c.hiding.protection(c.fewest_members)
        self._id = str(c.progress.step)
        self._lengths = [word_count(piece.size, piece.is_wide) for piece in pieces.values()]
        self._needed = 0
        self.survivors: set[int] = set()
        self.errors: dict[str, dict[int, str]] = {name: {} for name in pieces}

    def totals(self, keys: Mapping[int, bytes]) -> dict[str, np.ndarray]:
        """`keys` are the public ones that members have offered, by seat. Raises `SumRefused` if too few are left."""
        offered, _ = self._closed("keys", lambda: ({seat: {seat: key} for seat, key in keys.items()}, Record()))
        roster = {seat: own[seat] for seat, own in offered.items()}
        self._needed = self._rules.summands_needed(len(roster))
        self._check(roster)
        sent, _ = self._closed("share", lambda: self._share(roster))
        self._check(sent)
        masked, held = self._closed("mask", lambda: self._mask(sent))
        self._check(masked)
        asked = dict.fromkeys(masked, Exchange(survivors=sorted(masked)))
        self._needed = self._rules.shares_needed(len(roster))
        answers = self._ask("unmask", asked, Wanted(frozenset(sent), exactly(SHARE_BYTES)))
        given = {own.seat: own.told.pieces for own in answers if own.told}
        try:
            words = unmasked_words(self._rules, roster, masked, held.total.numpy(), given)
        except ValueError as error:
            raise SumRefused(str(error)) from None
        self.survivors = set(masked)
        parts = zip(self._pieces.items(), np.split(words, np.cumsum(self._lengths)[:-1]), strict=True)
        return {name: decoded(own, piece.is_wide) for (name, piece), own in parts}

    def _share(self, roster: dict[int, bytes]) -> _Outcome:
        asked = dict.fromkeys(roster, Exchange(pieces=roster))
        wanted = Wanted(frozenset(roster), exactly(SEALED_BYTES))
        return {own.seat: own.told.pieces for own in self._ask("share", asked, wanted) if own.told}, Record()

    def _mask(self, sent: dict[int, dict[int, bytes]]) -> _Outcome:
        total = torch.zeros(sum(self._lengths) + 1, dtype=torch.int64)
        asked = {seat: Exchange(pieces=pieces) for seat, pieces in routed(sent).items()}
        came: dict[int, dict[int, bytes]] = {}
        for own in self._ask("mask", asked, Wanted(form=TensorSpec.of(Record(masked=total)))):
            np.add(total.numpy(), own.tensors.masked.numpy(), out=total.numpy())
            came[own.seat] = {}
        return came, Record(total=total)

    def _ask(self, kind: InstructionKind, asked: dict[int, Exchange], wanted: Wanted) -> Iterator[Answered]:
        """The answers of those that take part."""
        c = self._c

        def needed(_: int) -> int:
            """Those who are away are not waited for, even if the sum is then lost."""
            return (
                0 if all(map(c.registry.is_away, filter(c.registry.belongs, c.task_queue.awaited()))) else self._needed
            )

        about = {"methods": list(self._pieces), "sum": self._name}
        named = {seat: own.model_copy(update=about) for seat, own in asked.items()}
        for own in exchange(
            c, f"{self._id}.{_MARKS[self._name]}{_STAGES.index(kind) + 1}", kind, named, wanted, needed
        ):
            for label in own.errors.keys() & self.errors.keys():
                self.errors[label][own.seat] = own.errors[label]
            if own.told is not None:
                yield own

    def _check(self, left: Collection[int]) -> None:
        if len(left) < self._needed:
            raise SumRefused(f"only {len(left)} members were left in the secure sum, and it needs {self._needed}")
        for name, piece in self._pieces.items():
            if (adding := len(set(left).difference(piece.empty_at))) < self._rules.min_members:
                raise SumRefused(f"only {adding} members had {name}, and a sum needs {self._rules.min_members}")

    def _closed(self, stage: str, play: Callable[[], _Outcome]) -> _Outcome:
        path = self._c.task_queue.note_path(self._id, stage if self._name == "update" else f"{self._name}-{stage}")
        if path.exists():
            try:
                opened = open_payload(path)
                return _Closed.model_validate_json(opened.message).pieces, opened.tree()
            except ValueError as error:
                raise damaged(path, error) from None
        pieces, tensors = play()
        write_atomically(path, Payload(_Closed(pieces=pieces).model_dump_json(), tensors))
        sync_folder(path.parent)
        return pieces, tensors
