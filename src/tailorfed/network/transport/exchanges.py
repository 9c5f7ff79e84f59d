"""Instructions beside the rounds, in which members pass secrets to each other through a server."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tailorfed.core.tensors.record import Record
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import Exchange, Instruction, InstructionKind, Received
from tailorfed.network.transport.gathering import Presence, gather
from tailorfed.network.transport.replies import MESSAGE_BYTES, open_answer
from tailorfed.network.transport.task_queue import Posted, TaskQueue


@dataclass(frozen=True)
class AnswerSpec:
    """What a valid answer has: a piece for each of these clients, of a length in that range, and these tensors."""

    clients: frozenset[int] = frozenset()
    lengths: range = range(1)
    tensors: TensorSpec = TensorSpec.record({})  # noqa: RUF009 - it is frozen
    spare: int = 0  # bytes, for the message

    @property
    def most_bytes(self) -> int:
        return MESSAGE_BYTES + self.spare + self.tensors.size + len(self.clients) * (2 * self.lengths.stop + 32)


@dataclass(frozen=True)
class ExchangeAnswer:
    """A member's checked answer."""

    client: int
    exchange: Exchange | None  # None if the member takes no part
    errors: Mapping[str, str]  # by method
    tensors: Record
    disagrees: Sequence[str] = ()  # columns
    mark: str | None = None  # of its rows


@dataclass(frozen=True)
class Channel:
    """A server's way to its members during one step."""

    task_queue: TaskQueue
    presence: Presence
    member_ids: Mapping[int, str]  # by client
    round: int  # the last one that is complete
    deadline: float | None
    needs_all: bool = False  # whether a round's sums wait even for members that are away, as under --quorum 1

    def ask(
        self,
        id: str,
        kind: InstructionKind,
        asked: Mapping[int, Exchange],
        spec: AnswerSpec | Mapping[int, AnswerSpec],
        needed: Callable[[int], int],
    ) -> Iterator[ExchangeAnswer]:
        """Instructs the `asked` clients, and waits as a round does. The answers are read one at a time, by client."""
        specs = dict.fromkeys(asked, spec) if isinstance(spec, AnswerSpec) else spec
        member_ids = {client: self.member_ids[client] for client in sorted(asked)}
        posted = {}
        for client, member_id in member_ids.items():
            instruction = Instruction(id=id, kind=kind, round=self.round, exchange=asked[client])
            payload = Payload(instruction.model_dump_json(exclude_defaults=True))
            check = partial(read_answer, id, client, specs[client])
            posted[member_id] = Posted(id, payload, specs[client].most_bytes, check)
        self.task_queue.post(posted)
        received = gather(self.task_queue, self.presence, dict.fromkeys(posted, 1), needed, self.deadline)
        answered = [client for client, member_id in member_ids.items() if member_id in received]
        return (read_answer(id, client, specs[client], received[member_ids[client]]) for client in answered)


def read_answer(id: str, client: int, spec: AnswerSpec, received: Received) -> ExchangeAnswer:
    """Reads the answer to the instruction `id`. Raises `ValueError` if it does not meet the spec."""
    reply, opened = open_answer(received, id)
    if reply.exchange is None:
        nothing = opened.tree_of(TensorSpec.record({}))
        return ExchangeAnswer(client, None, reply.errors, nothing, reply.disagrees, reply.mark)
    pieces = reply.exchange.pieces
    if pieces.keys() != spec.clients or any(len(piece) not in spec.lengths for piece in pieces.values()):
        raise ValueError("its pieces are not those that were asked for")
    return ExchangeAnswer(client, reply.exchange, {}, opened.tree_of(spec.tensors))


def exactly(length: int) -> range:
    """Returns the range that holds only this length."""
    return range(length, length + 1)
