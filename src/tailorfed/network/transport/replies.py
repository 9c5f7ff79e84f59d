"""What a member's reply to a round must be, known before it comes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tailorfed.clients.contract import Downlink
from tailorfed.clients.faults import on_server
from tailorfed.core.batch import Examples
from tailorfed.core.blank import blank_reply
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.data.schema import Schema
from tailorfed.evaluate.tallies import check_tally, tally_size
from tailorfed.network.payloads import OpenedPayload, Payload, TensorSpec, open_payload
from tailorfed.network.protocol import Instruction, Received, Reply, parse_message
from tailorfed.network.transport.task_queue import Posted
from tailorfed.privacy.secure_sum import PUBLIC_BYTES

if TYPE_CHECKING:
    from tailorfed.network.hiding import Hiding

MESSAGE_BYTES = 2**14  # of a reply's JSON, for each method


@dataclass(frozen=True)
class Answer:
    """A member's, for one method."""

    error: str | None = None
    reply: Record | None = None
    tally: Tensor | None = None
    is_idle: bool = False
    score_keys: bytes | None = None  # in place of a hidden tally
    is_unscored: bool = False  # that tally is zeros
    unsummed_keys: bytes | None = None  # of an idle member's earlier update


def messages_for(downlink: Downlink, seats: list[int]) -> dict[int, Record]:
    each = Stack.along_first_axis(downlink.each(seats), len(seats)) if seats else None
    return {seat: downlink.shared.but(**vars(each.row(lane))) for lane, seat in enumerate(seats) if each}


def open_answer(received: Received, id: str) -> tuple[Reply, OpenedPayload]:
    """To the order of that id, whatever its kind."""
    opened = open_payload(received)
    reply = parse_message(Reply, opened.message)
    if reply.instruction_id != id:
        raise ValueError(f"it is for the wrong round: it answers order {reply.instruction_id}, not {id}")
    return reply, opened


def open_reply(received: Received, instruction: Instruction) -> tuple[Reply, OpenedPayload]:
    reply, opened = open_answer(received, instruction.id)
    if not reply.errors.keys() <= instruction.parts.keys():
        raise ValueError("it names a method that was not asked for")
    return reply, opened


class ReplyValidator:
    def __init__(
        self, plans: Mapping[str, Plan], schema: Schema, metric: str, public: Examples | None, hiding: Hiding
    ) -> None:
        self.hiding = hiding
        self._plans = plans
        self._schema = schema
        self._metric = metric
        self._public = public
        self.tally_form = TensorSpec.of(torch.zeros(tally_size(metric, schema), dtype=torch.float64))
        self._forms: dict[
            str, tuple[TensorSpec, TensorSpec]
        ] = {}  # of a method's latest message, and of the reply to it

    def reply_form(self, label: str, down: Record) -> TensorSpec:
        if label in self.hiding.masked:  # the update itself comes later, under its masks
            return TensorSpec.of(Record(keys=torch.zeros(PUBLIC_BYTES, dtype=torch.uint8)))
        if label not in self._forms or self._forms[label][0] != TensorSpec.of(down):
            self._forms[label] = TensorSpec.of(down), TensorSpec.of(self.blank(label, down))
        return self._forms[label][1]

    def blank(self, label: str, down: Record) -> Record:
        with on_server(self._plans[label].method.name, 0):
            return blank_reply(self._plans[label], down, self._public)

    def posted(self, instruction: Instruction, downs: Mapping[str, Record], forms: Mapping[str, TensorSpec]) -> Posted:
        """`forms` are those of the methods' replies."""
        payload = Payload(instruction.model_dump_json(exclude_defaults=True), Record(**downs))
        most = self._form(instruction, forms, {}).size + MESSAGE_BYTES * (len(instruction.parts) + 1)
        return Posted(
            instruction.id, payload, most, lambda received: self.answers(received, instruction, forms, checked=False)
        )

    def answers(
        self, received: Received, instruction: Instruction, forms: Mapping[str, TensorSpec], checked: bool = True
    ) -> dict[str, Answer]:
        reply, opened = open_reply(received, instruction)
        if reply.is_idle:
            opened.tree_of(TensorSpec.record({}))
            unsummed = bytes.fromhex(reply.unsummed_keys) if reply.unsummed_keys else None
            return dict.fromkeys(instruction.parts, Answer(is_idle=True, unsummed_keys=unsummed))
        parts = vars(opened.tree_of(self._form(instruction, forms, reply.errors, reply.silent), finite=not checked))
        answers = {label: Answer(**vars(own)) for label, own in parts.items()}
        if not checked:
            for answer in answers.values():
                if answer.tally is not None:
                    self.check_tally(answer.tally)
        answers |= {label: Answer(error) for label, error in reply.errors.items()}
        if reply.score_keys and self.hiding.summaries:
            keys = bytes.fromhex(reply.score_keys)
            for label in [label for label in answers if instruction.parts[label].score]:
                is_unscored = label in reply.unscored or label in reply.errors
                answers[label] = replace(answers[label], score_keys=keys, is_unscored=is_unscored)
        return answers

    def check_tally(self, tally: Tensor) -> None:
        check_tally(self._metric, tally.numpy(), self._schema)

    def _form(
        self,
        instruction: Instruction,
        forms: Mapping[str, TensorSpec],
        errors: Mapping[str, str],
        silent: Collection[str] = (),
    ) -> TensorSpec:
        parts = {}
        for label, part in instruction.parts.items():
            sends = part.send and label not in silent
            fields = {"reply": forms[label]} if sends else {}
            if part.score and not self.hiding.summaries:
                fields["tally"] = self.tally_form
            if label not in errors:
                parts[label] = TensorSpec.record(fields)
        return TensorSpec.record(parts)
