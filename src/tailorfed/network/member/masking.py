"""A member's side of one method's secure sums. What it has answered is on disk before it is sent."""

from __future__ import annotations

import json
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


class Masking:
    def __init__(self, plan: Plan, rows: int, place: Path) -> None:
        assert plan.protection
        self._plan, self._protection, self._rows = plan, plan.protection, rows
        self._waiting, self._record = place.with_suffix(".safetensors"), place.with_suffix(".json")

    def offer(self, round: int, reply: Record, down: Record) -> Record:
        """Keeps the reply, with a new secret in place of the last round's. Returns the public keys."""
        summands, masker = Summands(self._plan, reply, down), Masker(self._protection)
        (summand,) = summands.of(Stack.shared(reply, 1), np.array([self._rows]))
        kept = Record(summand=torch.from_numpy(summand), secret=_tensor(masker.secret), round=torch.tensor(round))
        write_atomically(self._waiting, Parcel(json.dumps(summands.largest_field(summand)), kept), private=True)
        sync_folder(self._waiting.parent)
        return Record(keys=_tensor(masker.public))

    def answer(self, kind: str, asked: Exchange) -> tuple[Exchange, Record] | None:
        """None where it takes no part. Raises `ValueError` or `OutOfRangeError` where it refuses."""
        if not self._waiting.exists():
            raise SumRefused("this member has no update waiting")
        opened, record = open_parcel(self._waiting), self._read()
        kept = opened.tree()
        masker, round = Masker(self._protection, kept.secret.numpy().tobytes()), int(kept.round)
        if record.public == masker.public:
            masker.vows = record.vows
        if round <= record.masked_round and masker.vows.received is None:
            return None  # two sums of one update, with other members in each, would give it away
        told, tensors = Exchange(), Record()
        if kind == "share":
            told = Exchange(pieces=dict(masker.share(asked.pieces)))
        elif kind == "mask":
            check_range(kept.summand.numpy(), len(asked.pieces), json.loads(opened.message))
            tensors = Record(masked=torch.from_numpy(masker.mask(asked.pieces, to_words(kept.summand.numpy()))))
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


def _tensor(content: bytes) -> torch.Tensor:
    return torch.tensor(list(content), dtype=torch.uint8)
