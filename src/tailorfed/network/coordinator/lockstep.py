"""A round of the synchronous or the tiered schedule. The coordinator stands in for edges that have no process."""

from __future__ import annotations

from typing import Any

import numpy as np

from tailorfed.core.quorum import replies_needed
from tailorfed.engine.server import MethodServer, draw_cohort
from tailorfed.engine.tiers import Tiers
from tailorfed.network.coordinator import protected_round
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.hidden_round import ScoreTotal, sum_round
from tailorfed.network.coordinator.records.member_registry import MemberRegistry
from tailorfed.network.coordinator.training.edges import Relays
from tailorfed.network.protocol import Assignment, RoundSettings
from tailorfed.network.transport.floor import Floor, Harvest, inner_rounds, through_edges


def play_round(c: Campaign) -> bool:
    """Scores the last round and trains the next. Returns whether training is over."""
    progress = c.progress
    settings = c.settings
    seats = c.progress.seats
    is_last = progress.round >= (settings.training.rounds or 0)
    if not protected_round.is_ready(c, is_last):
        return False
    collectors = {} if is_last else protected_round.collectors(c)
    progress.asked += not is_last
    has_edges = any(seat.edge for seat in seats if seat.belongs)
    plans = {label: through_edges(c.plans[label]) if has_edges else c.plans[label] for label in c.labels}
    round_settings = _brief(c, is_last)
    quorum = _Quorum(c, round_settings)
    relays = Relays(c, round_settings, plans)
    servers = {label: c.server(label) for label in plans}

    relays.post(servers)
    floor = Floor(c.task_queue, _Direct(c.registry), c.validator, settings.scheduling.deadline, collectors)
    harvests = floor.play(
        str(progress.step), progress.round, relays.direct, plans, servers, relays.beside(quorum.needed), not has_edges
    )
    has_quorum = relays.gather(harvests, quorum.needed)
    del servers

    has_replies = any(own.senders or own.errors or own.fault for own in harvests.values())
    has_replies |= c.team.task.stream is not None and any(own.states for own in harvests.values())
    has_replies |= (
        bool(settings.protection.dp_epsilon) or not c.labels
    )  # a private sample may be empty, or its budget spent
    if quorum.was_waived or not has_quorum or not (is_last or has_replies):
        c.commit()  # the round is drawn again
        return False
    entry: dict[str, Any] = {"points": {}, "counted": {}}
    protected_round.combine(c, collectors, harvests)
    scores = sum_round(c, harvests, is_last, round_settings.is_one_sum)
    for label in list(harvests):
        with c.failing(label):
            _absorb(c, label, harvests.pop(label), scores.get(label), entry)
    progress.round += not is_last
    if is_last or not c.labels:
        progress.stage = "finish"
    c.commit(entry)
    return progress.stage == "finish"


def _brief(c: Campaign, is_last: bool) -> RoundSettings:
    progress = c.progress
    settings = c.settings
    seats = {number: seat for number, seat in enumerate(progress.seats) if protected_round.takes_part(c, seat)}
    able = [number for number, seat in seats.items() if seat.sizes[0]]
    present = [number for number in able if not seats[number].is_away]
    pool = np.array(
        present if settings.scheduling.sample and len(present) >= settings.scheduling.sample else able, np.int64
    )

    def cohort(label: str, turn: int) -> list[int]:
        drawn = protected_round.cohort_by_chance(c, label, able, turn)
        return (
            draw_cohort(pool, c.plans[label].sample_in(turn), settings.training.seed, turn) if drawn is None else drawn
        )

    cohorts = {}
    for label in c.labels:
        first = progress.round * inner_rounds(c.plans[label]) + 1
        turns = () if is_last else range(first, first + inner_rounds(c.plans[label]))
        cohorts[label] = [cohort(label, turn) for turn in turns]
    assignments = [
        Assignment(
            client=number,
            member_id=seat.member_id,
            name=seat.name,
            rows=seat.sizes[0],
            scores=seat.sizes[1] > 0 and c.asks_for_tallies and c.is_scored(progress.round),
            bases={label: track.states[number] for label, track in progress.tracks.items() if number in track.states},
            hold=c.hold_for(number),
        )
        for number, seat in seats.items()
    ]
    masked = [cohorts[label] for label in c.hiding.masked if label in cohorts]
    is_one_sum = bool(masked) and not c.hiding.searches and all(own == [list(seats)] for own in masked)
    return RoundSettings(assignments=assignments, cohorts=cohorts, clients=len(progress.seats), is_one_sum=is_one_sum)


class _Quorum:
    def __init__(self, c: Campaign, round_settings: RoundSettings) -> None:
        self._c = c
        self.was_waived = False
        self._sampled = {seat for cohorts in round_settings.cohorts.values() for cohort in cohorts for seat in cohort}

    def needed(self, asked: int) -> int:
        """None at all, where the sample is away but enough others are there to draw another."""
        c = self._c
        needed = replies_needed(self._c.settings.scheduling.quorum, asked)
        if self._sampled:
            needed = max(needed, min(protected_round.fewest_senders(c), asked))
        if c.settings.scheduling.sample and self._sampled:
            seats = enumerate(c.progress.seats)
            there = {
                n
                for n, own in seats
                if own.sizes[0] and c.registry.belongs(own.member_id) and not c.registry.is_away(own.member_id)
            }
            if (
                c.settings.protection.dp_epsilon and c.settings.protection.dp_level != "row"
            ):  # a second draw would raise everyone's chance
                return 0 if there else needed
            self.was_waived |= len(there & self._sampled) < needed and len(there) >= c.settings.scheduling.sample
        return 0 if self.was_waived else needed


class _Direct:
    """The roll of those without an edge. One that has moved behind an edge no longer gets the order that is out."""

    def __init__(self, registry: MemberRegistry) -> None:
        self._registry = registry

    def check(self) -> None:
        self._registry.check()

    def is_away(self, member_id: str) -> bool:
        return self._registry.is_away(member_id)

    def belongs(self, member_id: str) -> bool:
        return self._registry.belongs(member_id) and self._registry.joined[member_id].edge is None


def _absorb(c: Campaign, label: str, harvest: Harvest, scores: ScoreTotal | None, entry: dict[str, Any]) -> None:
    progress = c.progress
    track = c.progress.tracks[label]
    plan = c.plans[label]
    sound = {*harvest.states, *harvest.tallies, *harvest.keys, *harvest.score_keys} - harvest.errors.keys()
    too_few = len(sound) < replies_needed(c.settings.scheduling.quorum, len(sound) + len(harvest.errors))
    if harvest.errors and label in c.hiding.masked:  # it would hold up the sum that it shares with the other methods
        too_few |= sum(seat.belongs for seat in progress.seats) - len(harvest.errors) < c.fewest_members
    if harvest.fault or too_few:
        c.fail(label, harvest.fault or harvest.errors[min(harvest.errors)])
        return
    c.note_troubles(label, harvest.errors)
    mark = c.mark(label, progress.round * inner_rounds(plan))
    if scores is not None:
        entry["points"][label] = c.judge_total(label, mark, scores.tally, scores.seats)
    elif c.is_scored(progress.round) and not (c.hiding.summaries and c.asks_for_tallies):
        c.take_tallies(label, harvest.tallies)
        entry["points"][label] = c.judge(label, mark)
    track.states |= harvest.states
    track.bytes_up += harvest.bytes_up
    track.bytes_down += harvest.bytes_down
    entry["counted"][label] = sorted(harvest.senders)
    if harvest.partials:
        c.set_state(label, Tiers(through_edges(plan)).update(c.server(label), harvest.partials, progress.round + 1))
    elif harvest.replies is not None:
        c.set_state(label, MethodServer(plan).update(c.server(label), harvest.replies, progress.round + 1))
