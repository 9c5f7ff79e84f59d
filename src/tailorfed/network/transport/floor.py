"""Playing one round of all methods with the members at one desk, inner rounds included."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from tailorfed.clients.faults import MethodError
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.schedules import Tiered
from tailorfed.core.stack import Stack
from tailorfed.core.tree import size_in_bytes
from tailorfed.core.uplink import Replies
from tailorfed.engine.server import MethodServer
from tailorfed.engine.tiers import Tiers
from tailorfed.network.payloads import TensorSpec
from tailorfed.network.protocol import Assignment, EdgeResult, Instruction, Part, RoundSettings
from tailorfed.network.transport.gathering import Presence, gather
from tailorfed.network.transport.replies import Answer, ReplyValidator, messages_for
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.privacy.aggregators import Aggregator


def through_edges(plan: Plan) -> Plan:
    """Edges can sum for any method that can be summed. One that knows no tiers has one edge round."""
    return plan if isinstance(plan.schedule, Tiered) else replace(plan, schedule=Tiered(edge_rounds=1))


def inner_rounds(plan: Plan) -> int:
    return plan.schedule.edge_rounds if isinstance(plan.schedule, Tiered) else 1


@dataclass
class Harvest:
    """What a round has given for one method."""

    states: dict[int, str] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    senders: set[int] = field(default_factory=set)
    fault: str | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    tallies: dict[int, Tensor] = field(default_factory=dict)
    keys: dict[int, bytes] = field(default_factory=dict)  # by seat, in place of masked replies
    score_keys: dict[int, bytes] = field(default_factory=dict)  # and of hidden tallies
    unscored: set[int] = field(default_factory=set)  # the seats whose hidden tallies are zeros
    replies: Record | None = None  # combined, on the synchronous schedule
    partials: list[Record] = field(default_factory=list)  # one for each edge, on the tiered one

    def told(self) -> EdgeResult:
        return EdgeResult(
            states=self.states,
            errors=self.errors,
            senders=sorted(self.senders),
            scored=sorted(self.tallies),
            keys={seat: key.hex() for seat, key in self.keys.items()},
            score_keys={seat: key.hex() for seat, key in self.score_keys.items()},
            unscored=sorted(self.unscored),
            fault=self.fault and self.fault[:1000],
            bytes_up=self.bytes_up,
            bytes_down=self.bytes_down,
        )


class _Play:
    """One method's part in a round. `group_of` gives each seat's edge, among those that this side stands for."""

    def __init__(
        self,
        plan: Plan,
        server: Record,
        round: int,
        group_of: Callable[[int], int],
        collector: Aggregator | None,
        is_masked: bool,
    ) -> None:
        self._collector = collector
        self._is_masked = is_masked
        self.plan = plan
        self.harvest = Harvest()
        self._server = server
        self._first = round * inner_rounds(plan)
        self._tiers = Tiers(plan) if isinstance(plan.schedule, Tiered) else None
        self._group_of = group_of if self._tiers else lambda seat: 0
        self._edges: dict[int, Record] = {}
        self._replies: dict[int, tuple[Replies, list[int]]] = {}
        self.downs: dict[int, Record] = {}
        self.form = TensorSpec.of(Record())

    def parts(self, label: str, inner: int, assignments: list[Assignment], cohorts: list[list[int]]) -> dict[int, Part]:
        cohort = set(cohorts[inner]) if inner < len(cohorts) else None
        parts = {}
        for assignment in assignments:
            send = cohort is not None and assignment.client in cohort
            train = send or (cohort is not None and assignment.rows > 0 and self.plan.method.trains_unsampled())
            if (score := assignment.scores and not inner) or train:
                base = self.harvest.states.get(assignment.client, assignment.bases.get(label))
                parts[assignment.client] = Part(
                    base=base, done=self._first + inner, score=score, train=train, send=send
                )
        self.downs = {}
        for group in sorted(set(map(self._group_of, parts))):
            server = self._edges[group].server if group in self._edges else self._server
            downlink = MethodServer(self.plan).downlink(server, self._first + inner + 1)
            self.downs |= messages_for(downlink, [seat for seat in parts if self._group_of(seat) == group])
        return parts

    def take(self, assignment: Assignment, instruction: str, part: Part, answer: Answer) -> None:
        harvest = self.harvest
        if answer.score_keys is not None:
            harvest.score_keys[assignment.client] = answer.score_keys
        if answer.is_unscored:
            harvest.unscored.add(assignment.client)
        if answer.unsummed_keys is not None and self._is_masked:
            harvest.keys[assignment.client] = answer.unsummed_keys
        if answer.error is not None:
            harvest.errors[assignment.client] = answer.error
            return
        if answer.reply is not None:
            try:
                self._collect(assignment, answer.reply)
            except ValueError as error:  # only opening a ciphertext shows whether it is one
                harvest.errors[assignment.client] = f"The update of {assignment.name} cannot be used: {error}."
                return
        if answer.tally is not None:
            harvest.tallies[assignment.client] = answer.tally
        if part.train and not answer.is_idle:
            harvest.states[assignment.client] = instruction
            harvest.bytes_down += size_in_bytes(self.downs[assignment.client])

    def _collect(self, assignment: Assignment, reply: Record) -> None:
        if self._is_masked:
            self.harvest.keys[assignment.client] = reply.keys.numpy().tobytes()
        elif self._collector is not None:
            self._collector.add([assignment.client], np.array([assignment.rows]), Stack.shared(reply, 1))
        else:
            fresh: tuple[Replies, list[int]] = (Replies(self.plan.method.uplink), [])
            replies, rows = self._replies.setdefault(self._group_of(assignment.client), fresh)
            replies.add([assignment.client], np.array([assignment.rows]), Stack.shared(reply, 1))
            rows.append(assignment.rows)
        self.harvest.senders.add(assignment.client)
        self.harvest.bytes_up += size_in_bytes(reply)

    def close(self, inner: int) -> None:
        while self._replies:
            group, (replies, rows) = self._replies.popitem()
            if self._tiers is None:
                self.harvest.replies = replies.combined()
            else:
                edge = self._edges.get(group) or self._tiers.begin(self._server)
                self._edges[group] = self._tiers.take(
                    edge, replies.combined(), len(rows), sum(rows), self._first + inner + 1
                )
        self.harvest.partials = [self._edges[group].partial for group in sorted(self._edges)]


@dataclass(frozen=True)
class Floor:
    task_queue: TaskQueue
    watch: Presence
    validator: ReplyValidator
    deadline: float | None
    collectors: Mapping[str, Aggregator] = field(default_factory=dict)  # by method; the caller combines what they got

    def play(
        self,
        id: str,
        round: int,
        round_settings: RoundSettings,
        plans: Mapping[str, Plan],
        servers: Mapping[str, Record],
        needed: Callable[[int], int],
        by_plan: bool = False,
    ) -> dict[str, Harvest]:
        """Scores `round` and trains the next. The members are one edge's, or `by_plan` those of the plans' edges."""

        def groups(plan: Plan) -> Callable[[int], int]:
            edge_of = plan.edge_of if by_plan else None
            return lambda seat: 0 if edge_of is None else int(edge_of[seat])

        plays = {}
        for label in round_settings.cohorts:
            plan = plans[label]
            is_masked = label in self.validator.hiding.masked
            plays[label] = _Play(plan, servers[label], round, groups(plan), self.collectors.get(label), is_masked)
        # What an inner round asks follows from who answered the one before, so after a restart it is a new order.
        attempt = secrets.token_hex(4)
        for inner in range(max([1, *map(len, round_settings.cohorts.values())])):
            self._inner_round(f"{id}.{inner}.{attempt}" if inner else id, round, inner, round_settings, plays, needed)
        return {label: play.harvest for label, play in plays.items()}

    def _inner_round(
        self,
        id: str,
        round: int,
        inner: int,
        round_settings: RoundSettings,
        plays: Mapping[str, _Play],
        needed: Callable[[int], int],
    ) -> None:
        assignments = [
            assignment for assignment in round_settings.assignments if self.watch.belongs(assignment.member_id)
        ]
        parts = {}
        for label, play in plays.items():
            with _noting_faults(play.harvest):
                own = {} if play.harvest.fault else play.parts(label, inner, assignments, round_settings.cohorts[label])
                if own:
                    play.form = self.validator.reply_form(label, next(iter(play.downs.values())))
                parts[label] = own
        forms = {label: plays[label].form for label in parts}
        instructions = {}
        posted = {}
        for assignment in assignments:
            if asked := {label: own[assignment.client] for label, own in parts.items() if assignment.client in own}:
                hold = {state for play in plays.values() if (state := play.harvest.states.get(assignment.client))}
                hold |= {
                    *assignment.hold,
                    id.partition(".")[0],
                }  # a restart goes on from the first inner round's replies
                instruction = Instruction(
                    id=id,
                    kind="round",
                    round=round,
                    parts=asked,
                    hold=sorted(hold),
                    members=round_settings.clients,
                    is_one_sum=round_settings.is_one_sum,
                )
                instructions[assignment.member_id] = instruction
                downs = {label: plays[label].downs[assignment.client] for label in asked}
                posted[assignment.member_id] = self.validator.posted(instruction, downs, forms)
        self.task_queue.post(posted)
        sends = {
            member_id: int(any(part.send for part in instruction.parts.values()))
            for member_id, instruction in instructions.items()
        }
        votes = sends if any(sends.values()) else dict.fromkeys(instructions, 1)
        files = gather(self.task_queue, self.watch, votes, needed, self.deadline)
        for assignment in [
            assignment for assignment in assignments if assignment.member_id in files
        ]:  # by seat, whatever the order of arrival
            instruction = instructions[assignment.member_id]
            for label, answer in self.validator.answers(files[assignment.member_id], instruction, forms).items():
                plays[label].take(assignment, id, instruction.parts[label], answer)
        for play in plays.values():
            with _noting_faults(play.harvest):
                play.close(inner)


@contextmanager
def _noting_faults(harvest: Harvest) -> Iterator[None]:
    try:
        yield
    except MethodError as error:
        harvest.fault = str(error)
