"""A member's side of the secure sums. What it has answered is on disk before it is sent."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.network.parcels import Parcel, open_parcel
from tailorfed.network.protocol import Exchange
from tailorfed.privacy.secure_sum import Masker, SumRefused, Vows, to_words
from tailorfed.privacy.summands import Summands, check_range
from tailorfed.store.files import damaged, read_json, sync_folder, write_atomically

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")

    format: Literal[1] = 1
    masked_round: int = 0  # the latest whose update has left
    public: bytes = b""  # of the sum that the vows are of
    vows: Vows = Vows()


class _Waiting(BaseModel):
    """Beside the summands. Its parcel has the format's number."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")

    round: int
    secret: bytes
    largest: dict[str, str]  # by method, in the order of the sum: the field with the largest value


class Masking:
    def __init__(self, plans: Mapping[str, Plan], rows: int, folder: Path) -> None:
        protection = next(iter(plans.values())).protection
        assert protection
        self._plans, self._protection, self._rows = plans, protection, rows
        self._waiting, self._record = folder / "update.safetensors", folder / "sum.json"

    def offer(self, round: int, replies: Mapping[str, Record], downs: Mapping[str, Record]) -> Record:
        """Keeps the replies, with a new secret in place of the last round's. Returns the public keys."""
        masker, kept, largest = Masker(self._protection), {}, {}
        for label, reply in replies.items():
            summands = Summands(self._plans[label], reply, downs[label])
            (summand,) = summands.of(Stack.shared(reply, 1), np.array([self._rows]))
            kept[label], largest[label] = torch.from_numpy(summand), summands.largest_field(summand)
        waiting = _Waiting(round=round, secret=masker.secret, largest=largest)
        write_atomically(self._waiting, Parcel(waiting.model_dump_json(), Record(**kept)), private=True)
        sync_folder(self._waiting.parent)
        return Record(keys=torch.tensor(list(masker.public), dtype=torch.uint8))

    def answer(self, kind: str, asked: Exchange) -> tuple[Exchange, Record] | None:
        """None where it takes no part. Raises `ValueError` or `OutOfRangeError` where it refuses."""
        if not self._waiting.exists():
            raise SumRefused("this member has no update waiting")
        opened, record = open_parcel(self._waiting), self._read()
        waiting = _Waiting.model_validate_json(opened.message)
        masker, round = Masker(self._protection, waiting.secret), waiting.round
        if asked.methods != list(waiting.largest):
            return None
        if record.public == masker.public:
            masker.vows = record.vows
        if round <= record.masked_round and masker.vows.received is None:
            return None  # two sums of one update, with other members in each, would give it away
        told, tensors = Exchange(), Record()
        if kind == "share":
            told = Exchange(pieces=dict(masker.share(asked.pieces)))
        elif kind == "mask":
            summands = {label: own.numpy() for label, own in vars(opened.tree()).items()}
            for label, summand in summands.items():
                check_range(summand, len(asked.pieces), waiting.largest[label], label)
            words = to_words(np.concatenate(list(summands.values())))
            tensors = Record(masked=torch.from_numpy(masker.mask(asked.pieces, words)))
            record.masked_round = round
        else:
            told = Exchange(pieces=dict(masker.unmask(asked.survivors)))
        record.public, record.vows = masker.public, masker.vows
        write_atomically(self._record, record.model_dump_json(), private=True)
        sync_folder(self._record.parent)
        return told, tensors

    def _read(self) -> _Record:
        if not self._record.exists():
            return _Record()
        read_json(self._record, FORMAT, [])
        try:
            return _Record.model_validate_json(self._record.read_bytes())
        except ValueError as error:
            raise damaged(self._record, error) from None
