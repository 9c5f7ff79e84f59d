"""The coordinator's side of a secure sum.

Whom each stage closed with is on disk before the next one opens. So a restart gives the same orders, and never asks
members to unmask for other survivors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.exchanges import Answered, Wanted, exactly, exchange
from tailorfed.network.parcels import Form, Parcel, open_parcel
from tailorfed.network.protocol import Exchange, OrderKind
from tailorfed.privacy.secure_sum import SEALED_BYTES, SHARE_BYTES, SumRefused, routed, unmasked
from tailorfed.privacy.summands import Summands
from tailorfed.store.files import damaged, sync_folder, write_atomically

_STAGES = ("keys", "share", "mask", "unmask")


class _Closed(BaseModel):
    """A stage's outcome. Its parcel has the format's number."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")

    pieces: dict[int, dict[int, bytes]]  # by the seats that answered in time


class PublicKeys:
    """What members answer a round with, in place of one method's replies."""

    def __init__(self, summands: Summands) -> None:
        self.summands = summands
        self.keys: dict[int, bytes] = {}

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        self.keys[clients[0]] = replies.row(0).keys.numpy().tobytes()

    def combined(self) -> None:
        """Only the `SecureSum` of all methods gives anything."""


class SecureSum:
    """One for all methods of a round. Two methods can have the same updates, and if a member were in the sum of only
    one, their difference would be its update."""

    def __init__(self, c: Campaign, offers: Mapping[str, PublicKeys]) -> None:
        protection = c.plans[next(iter(offers))].protection
        assert protection
        self._c, self._offers, self._protection, self._id = c, offers, protection, str(c.progress.step)
        self._sizes = [own.summands.size for own in offers.values()]
        self.survivors: set[int] = set()
        self.errors: dict[str, dict[int, str]] = {label: {} for label in offers}

    def combined(self) -> dict[str, Record]:
        """By method. Raises `SumRefused` if too few are left."""
        first, *others = (own.keys for own in self._offers.values())
        offered = {seat: {seat: key} for seat, key in first.items() if all(own.get(seat) == key for own in others)}
        keys, _ = self._closed("keys", lambda: (offered, Record()))
        roster = {seat: own[seat] for seat, own in keys.items()}
        self._needed = self._protection.summands_needed(len(roster))
        self._check(roster)
        sent, _ = self._closed("share", lambda: self._share(roster))
        self._check(sent)
        masked, held = self._closed("mask", lambda: self._mask(sent))
        self._check(masked)
        asked = dict.fromkeys(masked, Exchange(survivors=sorted(masked)))
        self._needed = self._protection.shares_needed(len(roster))
        answers = self._ask("unmask", asked, Wanted(frozenset(sent), exactly(SHARE_BYTES)))
        given = {own.seat: own.told.pieces for own in answers if own.told}
        try:
            total = unmasked(self._protection, roster, masked, held.total.numpy(), given)
        except ValueError as error:
            raise SumRefused(str(error)) from None
        self.survivors, parts = set(masked), np.split(total, np.cumsum(self._sizes)[:-1])
        return {
            label: own.summands.noised(part) for (label, own), part in zip(self._offers.items(), parts, strict=True)
        }

    def _share(self, roster: dict[int, bytes]) -> tuple[dict[int, dict[int, bytes]], Record]:
        asked, wanted = dict.fromkeys(roster, Exchange(pieces=roster)), Wanted(frozenset(roster), exactly(SEALED_BYTES))
        return {own.seat: own.told.pieces for own in self._ask("share", asked, wanted) if own.told}, Record()

    def _mask(self, sent: dict[int, dict[int, bytes]]) -> tuple[dict[int, dict[int, bytes]], Record]:
        total = torch.zeros(sum(self._sizes) + 1, dtype=torch.int64)
        asked = {seat: Exchange(pieces=pieces) for seat, pieces in routed(sent).items()}
        came: dict[int, dict[int, bytes]] = {}
        for own in self._ask("mask", asked, Wanted(form=Form.of(Record(masked=total)))):
            np.add(total.numpy(), own.tensors.masked.numpy(), out=total.numpy())
            came[own.seat] = {}
        return came, Record(total=total)

    def _ask(self, kind: OrderKind, asked: dict[int, Exchange], wanted: Wanted) -> Iterator[Answered]:
        """The answers of those that take part."""
        c = self._c

        def needed(_: int) -> int:
            """Those who are away are not waited for, even if the round is then lost."""
            return 0 if all(map(c.roll.is_away, filter(c.roll.belongs, c.desk.awaited()))) else self._needed

        named = {seat: own.model_copy(update={"methods": list(self._offers)}) for seat, own in asked.items()}
        for own in exchange(c, f"{self._id}.{_STAGES.index(kind)}", kind, named, wanted, needed):
            for label in own.errors.keys() & self.errors.keys():
                self.errors[label][own.seat] = own.errors[label]
            if own.told is not None:
                yield own

    def _check(self, left: dict) -> None:
        if len(left) < self._needed:
            raise SumRefused(f"only {len(left)} members were left in the secure sum, and it needs {self._needed}")

    def _closed(
        self, stage: str, play: Callable[[], tuple[dict[int, dict[int, bytes]], Record]]
    ) -> tuple[dict[int, dict[int, bytes]], Record]:
        path = self._c.desk.note_path(self._id, stage)
        if path.exists():
            try:
                opened = open_parcel(path)
                return _Closed.model_validate_json(opened.message).pieces, opened.tree()
            except ValueError as error:
                raise damaged(path, error) from None
        pieces, tensors = play()
        write_atomically(path, Parcel(_Closed(pieces=pieces).model_dump_json(), tensors))
        sync_folder(path.parent)
        return pieces, tensors
