"""The coordinator's side of the sums before training, to which every member of a roster must add.

Nothing of them is stored. After a restart on either side they begin again with new keys, and the same members give the
same totals.
"""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from tailorfed.core.record import Record
from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.member_registry import MemberRegistry
from tailorfed.network.coordinator.training.exchanges import Answered, Wanted, exactly, read_answer
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import MOST_COLUMNS_BYTES, Exchange, Instruction, InstructionKind
from tailorfed.network.transport.gathering import gather
from tailorfed.network.transport.task_queue import Posted, TaskQueue
from tailorfed.privacy.full_sum import SECRET_BYTES
from tailorfed.privacy.sealing import KEY_BYTES, SEAL_BYTES
from tailorfed.privacy.secure_sum import SumRefused, counted_words
from tailorfed.privacy.words import decoded, word_count


class RosterBroken(Exception):
    """A member has gone away, or has restarted and lost its key."""


class FullSums:
    """Making one asks the members with these `member_ids` for keys. Those that answer are its `member_ids`.

    `needed` says how many of those asked must answer before the ones that are away are no longer waited for.
    """

    def __init__(
        self,
        task_queue: TaskQueue,
        registry: MemberRegistry,
        step: int,
        member_ids: Iterable[str],
        needed: Callable[[int], int],
    ) -> None:
        self._task_queue = task_queue
        self._registry = registry
        self._ids = map(f"{step}.{secrets.token_hex(4)}.{{}}".format, itertools.count())
        self._secrets: dict[int, bytes] = {}
        self.member_ids = list(member_ids)
        answers = self._ask("keys", range(len(self.member_ids)), Wanted(frozenset({0}), exactly(KEY_BYTES)), needed)
        keys = {self.member_ids[number]: own.told.pieces[0] for number, own in answers.items() if own.told}
        self.member_ids = list(keys)
        self._roster = dict(enumerate(keys.values()))

    def share_secret(self) -> None:
        """Has the first member deal a secret to all, which the coordinator cannot read."""
        wanted = Wanted(frozenset(self._roster), exactly(SECRET_BYTES + SEAL_BYTES))
        self._secrets = self._from_all("deal", [0], wanted)[0].told.pieces

    def total(self, kind: InstructionKind, size: int, wide: bool, **fields: Any) -> np.ndarray:
        """The sum of the vectors that members answer this order with."""
        words = np.zeros(word_count(size, wide) + 1, np.int64)
        wanted = Wanted(form=TensorSpec.of(Record(masked=torch.from_numpy(words))))
        for own in self._from_all(kind, self._roster, wanted, **fields).values():
            np.add(words, own.tensors.masked.numpy(), out=words)
        try:
            return decoded(counted_words(words, len(self._roster)), wide)
        except SumRefused as error:
            raise InputError(f"The members' answers cannot be added up: {error}.") from None

    def disagreements(self, outline: dict[str, Any]) -> dict[str, list[str]]:
        """By tenure, the columns in which members find their files to differ from the team's."""
        answers = self._ask("check", self._roster, Wanted(spare=MOST_COLUMNS_BYTES), lambda _: 0, question=outline)
        found = {self.member_ids[number]: list(own.disagrees) for number, own in answers.items() if own.disagrees}
        if not found and len(answers) < len(self._roster):
            raise RosterBroken
        return found

    def _from_all(self, kind: InstructionKind, asked: Iterable[int], wanted: Wanted, **fields: Any) -> dict[int, Any]:
        asked = list(asked)
        answers = self._ask(kind, asked, wanted, lambda _: 0, **fields)
        if sum(own.told is not None for own in answers.values()) < len(asked):
            raise RosterBroken
        return answers

    def _ask(
        self, kind: InstructionKind, asked: Iterable[int], wanted: Wanted, needed: Callable[[int], int], **fields: Any
    ) -> dict[int, Answered]:
        id = next(self._ids)
        posted = {}
        asked = list(asked)
        for number in asked:
            exchange = Exchange() if kind == "keys" else Exchange(pieces=self._roster, secret=self._secrets.get(number))
            instruction = Instruction(id=id, kind=kind, exchange=exchange, **fields)
            payload = Payload(instruction.model_dump_json(exclude_unset=True))
            posted[self.member_ids[number]] = Posted(
                id, payload, wanted.most_bytes, partial(read_answer, id, number, wanted)
            )
        self._task_queue.post(posted)
        files = gather(
            self._task_queue, self._registry, dict.fromkeys(posted, 1), needed, None
        )  # it is no round: no deadline
        answered = [number for number in asked if self.member_ids[number] in files]
        answers = {number: read_answer(id, number, wanted, files[self.member_ids[number]]) for number in answered}
        self._task_queue.tidy()
        return answers
