"""Orders beside the rounds, in which members pass secrets to each other through the coordinator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tailorfed.core.record import Record
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import Exchange, Instruction, InstructionKind, Received
from tailorfed.network.transport.gathering import gather
from tailorfed.network.transport.replies import MESSAGE_BYTES, open_answer
from tailorfed.network.transport.task_queue import Posted


@dataclass(frozen=True)
class Wanted:
    """What a sound answer has: a piece for each of these seats, of a length in that range, and such tensors."""

    seats: frozenset[int] = frozenset()
    lengths: range = range(1)
    form: TensorSpec = TensorSpec.record({})  # noqa: RUF009 - it is frozen
    spare: int = 0  # bytes, for the message

    @property
    def most_bytes(self) -> int:
        return MESSAGE_BYTES + self.spare + self.form.size + len(self.seats) * (2 * self.lengths.stop + 32)


@dataclass(frozen=True)
class Answered:
    seat: int
    told: Exchange | None  # None if it takes no part
    errors: Mapping[str, str]  # by method
    tensors: Record
    disagrees: Sequence[str] = ()  # columns


def exchange(
    c: Campaign,
    id: str,
    kind: InstructionKind,
    asked: Mapping[int, Exchange],
    wanted: Wanted,
    needed: Callable[[int], int],
) -> Iterator[Answered]:
    """By seat, and one at a time. It waits as a round does."""
    member_ids = {seat: c.progress.seats[seat].member_id for seat in sorted(asked)}
    posted = {}
    for seat, member_id in member_ids.items():
        instruction = Instruction(id=id, kind=kind, round=c.progress.round, exchange=asked[seat])
        payload = Payload(instruction.model_dump_json(exclude_defaults=True))
        posted[member_id] = Posted(id, payload, wanted.most_bytes, partial(read_answer, id, seat, wanted))
    c.task_queue.post(posted)
    files = gather(c.task_queue, c.registry, dict.fromkeys(posted, 1), needed, c.settings.scheduling.deadline)
    return (
        read_answer(id, seat, wanted, files[member_id]) for seat, member_id in member_ids.items() if member_id in files
    )


def read_answer(id: str, seat: int, wanted: Wanted, received: Received) -> Answered:
    reply, opened = open_answer(received, id)
    if reply.exchange is None:
        return Answered(seat, None, reply.errors, opened.tree_of(TensorSpec.record({})), reply.disagrees)
    pieces = reply.exchange.pieces
    if pieces.keys() != wanted.seats or any(len(piece) not in wanted.lengths for piece in pieces.values()):
        raise ValueError("its pieces are not those that were asked for")
    return Answered(seat, reply.exchange, {}, opened.tree_of(wanted.form))


def exactly(length: int) -> range:
    return range(length, length + 1)
