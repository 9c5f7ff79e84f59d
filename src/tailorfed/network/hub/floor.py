"""Playing one round of all methods with the members at one desk, inner rounds included."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.schedules import Tiered
from tailorfed.core.stack import Stack
from tailorfed.core.tree import size_in_bytes
from tailorfed.core.uplink import Replies
from tailorfed.network.hub.desk import Desk
from tailorfed.network.hub.gathering import Watch, gather
from tailorfed.network.hub.replies import Answer, Examiner, messages_for
from tailorfed.network.parcels import Form
from tailorfed.network.protocol import Brief, Duty, Order, Part, Yield
from tailorfed.privacy.combining import Collector
from tailorfed.runtime.faults import MethodError
from tailorfed.schedule.server import MethodServer
from tailorfed.schedule.tiers import Tiers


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

    def told(self) -> Yield:
        return Yield(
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
        collector: Collector | None,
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
        self.form = Form.of(Record())

    def parts(self, label: str, inner: int, duties: list[Duty], cohorts: list[list[int]]) -> dict[int, Part]:
        cohort = set(cohorts[inner]) if inner < len(cohorts) else None
        parts = {}
        for duty in duties:
            send = cohort is not None and duty.seat in cohort
            train = send or (cohort is not None and duty.rows > 0 and self.plan.method.trains_unsampled())
            if (score := duty.scores and not inner) or train:
                base = self.harvest.states.get(duty.seat, duty.bases.get(label))
                parts[duty.seat] = Part(base=base, done=self._first + inner, score=score, train=train, send=send)
        self.downs = {}
        for group in sorted(set(map(self._group_of, parts))):
            server = self._edges[group].server if group in self._edges else self._server
            downlink = MethodServer(self.plan).downlink(server, self._first + inner + 1)
            self.downs |= messages_for(downlink, [seat for seat in parts if self._group_of(seat) == group])
        return parts

    def take(self, duty: Duty, order: str, part: Part, answer: Answer) -> None:
        harvest = self.harvest
        if answer.score_keys is not None:
            harvest.score_keys[duty.seat] = answer.score_keys
        if answer.is_unscored:
            harvest.unscored.add(duty.seat)
        if answer.unsummed_keys is not None and self._is_masked:
            harvest.keys[duty.seat] = answer.unsummed_keys
        if answer.error is not None:
            harvest.errors[duty.seat] = answer.error
            return
        if answer.reply is not None:
            try:
                self._collect(duty, answer.reply)
            except ValueError as error:  # only opening a ciphertext shows whether it is one
                harvest.errors[duty.seat] = f"The update of {duty.name} cannot be used: {error}."
                return
        if answer.tally is not None:
            harvest.tallies[duty.seat] = answer.tally
        if part.train and not answer.is_idle:
            harvest.states[duty.seat] = order
            harvest.bytes_down += size_in_bytes(self.downs[duty.seat])

    def _collect(self, duty: Duty, reply: Record) -> None:
        if self._is_masked:
            self.harvest.keys[duty.seat] = reply.keys.numpy().tobytes()
        elif self._collector is not None:
            self._collector.add([duty.seat], np.array([duty.rows]), Stack.shared(reply, 1))
        else:
            fresh: tuple[Replies, list[int]] = (Replies(self.plan.method.uplink), [])
            replies, rows = self._replies.setdefault(self._group_of(duty.seat), fresh)
            replies.add([duty.seat], np.array([duty.rows]), Stack.shared(reply, 1))
            rows.append(duty.rows)
        self.harvest.senders.add(duty.seat)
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
    desk: Desk
    watch: Watch
    examiner: Examiner
    deadline: float | None
    collectors: Mapping[str, Collector] = field(default_factory=dict)  # by method; the caller combines what they got

    def play(
        self,
        id: str,
        round: int,
        brief: Brief,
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
        for label in brief.cohorts:
            plan = plans[label]
            is_masked = label in self.examiner.hiding.masked
            plays[label] = _Play(plan, servers[label], round, groups(plan), self.collectors.get(label), is_masked)
        # What an inner round asks follows from who answered the one before, so after a restart it is a new order.
        attempt = secrets.token_hex(4)
        for inner in range(max([1, *map(len, brief.cohorts.values())])):
            self._inner_round(f"{id}.{inner}.{attempt}" if inner else id, round, inner, brief, plays, needed)
        return {label: play.harvest for label, play in plays.items()}

    def _inner_round(
        self, id: str, round: int, inner: int, brief: Brief, plays: Mapping[str, _Play], needed: Callable[[int], int]
    ) -> None:
        duties = [duty for duty in brief.duties if self.watch.belongs(duty.tenure)]
        parts = {}
        for label, play in plays.items():
            with _noting_faults(play.harvest):
                own = {} if play.harvest.fault else play.parts(label, inner, duties, brief.cohorts[label])
                if own:
                    play.form = self.examiner.reply_form(label, next(iter(play.downs.values())))
                parts[label] = own
        forms = {label: plays[label].form for label in parts}
        orders = {}
        posted = {}
        for duty in duties:
            if asked := {label: own[duty.seat] for label, own in parts.items() if duty.seat in own}:
                hold = {state for play in plays.values() if (state := play.harvest.states.get(duty.seat))}
                hold |= {*duty.hold, id.partition(".")[0]}  # a restart goes on from the first inner round's replies
                order = Order(
                    id=id,
                    kind="round",
                    round=round,
                    parts=asked,
                    hold=sorted(hold),
                    members=brief.clients,
                    is_one_sum=brief.is_one_sum,
                )
                orders[duty.tenure] = order
                downs = {label: plays[label].downs[duty.seat] for label in asked}
                posted[duty.tenure] = self.examiner.posted(order, downs, forms)
        self.desk.post(posted)
        sends = {tenure: int(any(part.send for part in order.parts.values())) for tenure, order in orders.items()}
        votes = sends if any(sends.values()) else dict.fromkeys(orders, 1)
        files = gather(self.desk, self.watch, votes, needed, self.deadline)
        for duty in [duty for duty in duties if duty.tenure in files]:  # by seat, whatever the order of arrival
            order = orders[duty.tenure]
            for label, answer in self.examiner.answers(files[duty.tenure], order, forms).items():
                plays[label].take(duty, id, order.parts[label], answer)
        for play in plays.values():
            with _noting_faults(play.harvest):
                play.close(inner)


@contextmanager
def _noting_faults(harvest: Harvest) -> Iterator[None]:
    try:
        yield
    except MethodError as error:
        harvest.fault = str(error)
