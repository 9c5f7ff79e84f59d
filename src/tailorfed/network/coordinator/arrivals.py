"""The asynchronous schedule across machines: each reply is taken as it comes, and committed by itself.

A round's end is marked, and members score that mark between their jobs. So selection is as exact as in lockstep, and
nobody waits for it; rounds that end while one is being scored get no point on the curve. The deadline and the
quorum say when a mark has been scored by enough of them.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.core.quorum import replies_needed
from tailorfed.core.record import Record
from tailorfed.core.schedules import Asynchronous
from tailorfed.core.tree import size_in_bytes
from tailorfed.engine.arrivals import Updater
from tailorfed.engine.clock import device_keys, starting_order
from tailorfed.engine.server import MethodServer
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.hidden_round import sum_scores
from tailorfed.network.coordinator.records.progress import Job
from tailorfed.network.payloads import Payload, SpooledPayload, TensorSpec
from tailorfed.network.protocol import SMALL_BYTES, Instruction, Part, Received
from tailorfed.network.transport.gathering import POLL_SECONDS
from tailorfed.network.transport.replies import Answer, messages_for
from tailorfed.network.wording import no_quorum

_FIRST_REST, _LONGEST_REST = 0.5, 60.0  # seconds without a job, for a member whose jobs fail


class Arrivals:
    def __init__(self, c: Campaign) -> None:
        self._c = c
        self._progress = c.progress
        self._keys = device_keys(c.settings.training.seed, [])
        self._posted: dict[int, tuple[str, dict[str, TensorSpec]]] = {}  # by seat: the tenure, and the replies' forms
        self._scoring_since = time.monotonic()
        self._behind: set[int] = set()  # seats that scored too late. They train before they score again
        self._rests: dict[int, tuple[float, float]] = {}  # by seat: how long, and until when

    def step(self) -> bool:
        """Takes one reply, or gives out work, or waits a moment. Returns whether training is over."""
        c = self._c
        progress = self._progress
        self._post_jobs()
        answered = c.task_queue.answered()
        c.registry.check()
        entry: dict[str, Any] = {"points": {}, "counted": {}}
        gone = [seat for seat, (member_id, _) in self._posted.items() if not c.registry.belongs(member_id)]
        arrived = [seat for seat, (member_id, _) in self._posted.items() if member_id in answered]
        for seat in gone or arrived[:1]:  # the job that has been out longest comes first
            member_id, forms = self._posted.pop(seat)
            job = progress.jobs.pop(seat)
            received = c.task_queue.withdraw([member_id]).get(member_id)
            if received is not None and not gone:
                self._take(seat, job, received, forms, entry)
        has_changed = bool(gone or arrived) | self._close_scoring(entry) | self._open_scoring() | self._give_jobs()
        is_trained = progress.round >= (c.settings.training.rounds or 0) and not progress.scoring
        if is_trained or not any(map(c.is_asynchronous, c.labels)):
            progress.stage = "finish"
            progress.jobs = {}
            progress.scoring = {}
            c.task_queue.withdraw()
        seated = {seat.member_id for seat in progress.seats}
        has_newcomer = not seated.issuperset(c.registry.ready)
        if has_changed or has_newcomer or progress.stage == "finish":
            c.commit(entry if entry["points"] or entry["counted"] else None)
        else:
            self._note_hold_up()
            c.task_queue.wait(POLL_SECONDS)
        return progress.stage == "finish"

    def _there(self) -> set[int]:
        registry = self._c.registry
        seats = enumerate(self._progress.seats)
        return {
            number
            for number, seat in seats
            if registry.belongs(seat.member_id) and not registry.is_away(seat.member_id)
        }

    def _cohort_size(self) -> int:
        able = sum(seat.belongs and seat.sizes[0] > 0 for seat in self._progress.seats)
        return min(self._c.settings.scheduling.sample or able, able)

    def _give_jobs(self) -> bool:
        """Their messages come from the states that are about to be committed."""
        c = self._c
        progress = self._progress
        there = self._there()
        before = len(self._progress.jobs)
        step = progress.step + 1
        if len(self._keys) != len(progress.seats):
            self._keys = device_keys(c.settings.training.seed, [seat.name for seat in progress.seats])
        is_training = progress.round < (c.settings.training.rounds or 0)
        able = there - self._behind if is_training else there
        for seat in [seat for seat in progress.scorers if seat in able and seat not in progress.jobs]:
            marks = progress.scoring
            parts = {
                label: Part(base=mark.states.get(seat), done=mark.done, score=True) for label, mark in marks.items()
            }
            self._give(seat, parts, min(mark.step for mark in marks.values()))
        if is_training:
            schedules = [c.plans[label].schedule for label in c.labels]
            most = min(
                (own.at_once(self._cohort_size()) for own in schedules if isinstance(own, Asynchronous)), default=0
            )
            # A member that is away keeps its job and may report later, but another takes its place meanwhile.
            training = {
                seat for seat, job in progress.jobs.items() if any(p.train for p in job.instruction.parts.values())
            }
            resting = {seat for seat, (_, until) in self._rests.items() if time.monotonic() < until}
            free = most - len(training & there)
            idle = np.array(
                [seat for seat in sorted(there - training - resting) if progress.seats[seat].sizes[0]], np.int64
            )
            drawn = starting_order(self._keys, idle, progress.starts + 1)[: max(free, 0)].tolist()
            if starting := [seat for seat in drawn if seat not in progress.jobs]:
                for seat in starting:
                    bases = {label: progress.tracks[label].states.get(seat) for label in c.labels}
                    parts = {
                        label: Part(base=base, done=progress.starts, train=True, send=True)
                        for label, base in bases.items()
                    }
                    self._give(seat, parts, step)
                self._behind.difference_update(starting)
                progress.starts += 1
        return len(progress.jobs) > before

    def _give(self, seat: int, parts: dict[str, Part], step: int) -> None:
        progress = self._progress
        instruction = Instruction(
            id=f"{progress.step + 1}.{seat}",
            kind="round",
            round=progress.round,
            parts=parts,
            hold=self._c.hold_for(seat),
        )
        progress.jobs[seat] = Job(instruction=instruction, step=step)

    def _post_jobs(self) -> None:
        c = self._c
        posted = {}
        for seat, job in self._progress.jobs.items():
            if seat not in self._posted:
                held = c.ledger.held_at(job.step)
                member_id = self._progress.seats[seat].member_id
                downs = {label: self._message(label, held, seat) for label in job.instruction.parts}
                forms = {label: c.validator.reply_form(label, down) for label, down in downs.items()}
                own = c.validator.posted(job.instruction, downs, forms)
                if isinstance(own.payload, Payload) and own.payload.size > SMALL_BYTES:  # each job has another version
                    own = replace(own, payload=SpooledPayload(own.payload, c.task_queue.spool()))
                posted[member_id] = own
                self._posted[seat] = (member_id, forms)
        if posted:
            c.task_queue.post(posted)

    def _message(self, label: str, held: Mapping[str, Record], seat: int) -> Record:
        plan = self._c.plans[label]
        state = held[label].state
        if self._c.is_asynchronous(label):
            return Updater(plan).downlink(state).shared
        return messages_for(MethodServer(plan).downlink(state, self._progress.round + 1), [seat])[seat]

    def _take(
        self, seat: int, job: Job, received: Received, forms: dict[str, TensorSpec], entry: dict[str, Any]
    ) -> None:
        c = self._c
        progress = self._progress
        answers = {
            label: own
            for label, own in c.validator.answers(received, job.instruction, forms).items()
            if label in c.labels
        }
        is_scoring = any(part.score for part in job.instruction.parts.values())
        if not is_scoring and progress.round >= (c.settings.training.rounds or 0):
            return
        is_current = any(mark.step == job.step for mark in progress.scoring.values())
        then = {} if is_scoring else dict(c.ledger.held_at(job.step))
        for label, answer in answers.items():
            if answer.error is not None:
                self._note_error(label, seat, answer.error)
            elif answer.tally is not None and is_current:
                c.take_tallies(label, {seat: answer.tally})
            elif answer.reply is not None:
                with c.failing(label):
                    self._count(label, seat, job, answer, then, entry)
        if is_scoring and is_current:
            self._take_score_keys(seat, answers)
            progress.scorers = [other for other in progress.scorers if other != seat]
        elif is_scoring and c.settings.scheduling.deadline and progress.seats[seat].sizes[0]:
            self._behind.add(seat)
        if not is_scoring:
            self._rest(seat, all(own.error is not None for label, own in answers.items() if c.is_asynchronous(label)))
        if any(c.is_asynchronous(label) for label in entry["counted"]):
            progress.arrivals += 1
            if progress.arrivals >= self._cohort_size():
                progress.round, progress.arrivals, progress.is_due = (
                    progress.round + 1,
                    0,
                    c.is_scored(progress.round + 1),
                )

    def _take_score_keys(self, seat: int, answers: Mapping[str, Answer]) -> None:
        for label, answer in answers.items():
            if answer.score_keys is not None:
                self._progress.score_keys[seat] = answer.score_keys.hex()
                self._progress.unscored.setdefault(label, []).extend([seat] if answer.is_unscored else [])

    def _rest(self, seat: int, has_failed: bool) -> None:
        """A job that fails does so at once, and the member would do nothing but fail."""
        before, _ = self._rests.pop(seat, (0.0, 0.0))
        if has_failed:
            seconds = min(max(2 * before, _FIRST_REST), _LONGEST_REST)
            self._rests[seat] = seconds, time.monotonic() + seconds

    def _count(
        self, label: str, seat: int, job: Job, answer: Answer, then: Mapping[str, Record], entry: dict[str, Any]
    ) -> None:
        c = self._c
        track = self._progress.tracks[label]
        plan = self._c.plans[label]
        message = self._message(label, then, seat)
        track.bytes_up += size_in_bytes(answer.reply)
        track.bytes_down += size_in_bytes(message)
        if isinstance(plan.schedule, Asynchronous) and answer.reply is not None:
            state = c.ledger.held[label].state
            staleness = int(state.version) - int(then[label].state.version)
            if not plan.schedule.accepts(staleness):
                return
            c.set_state(label, Updater(plan).take(state, answer.reply, message, staleness))
            entry.setdefault("staleness", {})[label] = staleness
        track.states[seat] = job.instruction.id
        entry["counted"][label] = [seat]
        entry["turn"] = job.instruction.parts[label].done + 1

    def _note_error(self, label: str, seat: int, error: str) -> None:
        c = self._c
        c.note_troubles(label, {seat: error})
        members = sum(own.belongs for own in self._progress.seats)
        if members - len(self._progress.tracks[label].troubles) < replies_needed(c.settings.scheduling.quorum, members):
            c.fail(label, error)

    def _open_scoring(self) -> bool:
        c = self._c
        progress = self._progress
        is_last = progress.round >= (c.settings.training.rounds or 0)
        is_due = progress.is_due and not progress.scoring
        progress.is_due = progress.is_due and is_last and bool(progress.scoring)
        if is_due:
            self._scoring_since = time.monotonic()
            later = {"step": progress.step + 1}
            progress.scoring = {label: c.mark(label, progress.starts).model_copy(update=later) for label in c.labels}
            progress.scorers = sorted(self._able_to_score())
        return is_due

    def _close_scoring(self, entry: dict[str, Any]) -> bool:
        c = self._c
        progress = self._progress
        if not progress.scoring:
            return False
        asked = self._able_to_score()
        missing = asked.intersection(progress.scorers)
        deadline = c.settings.scheduling.deadline
        is_late = deadline is not None and time.monotonic() - self._scoring_since >= deadline
        has_quorum = len(asked - missing) >= replies_needed(c.settings.scheduling.quorum, len(asked))
        if not has_quorum or (missing & self._there() and not is_late):
            return False
        if c.hiding.summaries and c.asks_for_tallies:
            entry["points"] = self._hidden_points()
        else:
            entry["points"] = {label: c.judge(label, mark) for label, mark in progress.scoring.items()}
        progress.end_scoring()
        return True

    def _able_to_score(self) -> set[int]:
        c = self._c
        seats = enumerate(self._progress.seats)
        return {
            number
            for number, seat in seats
            if c.registry.belongs(seat.member_id) and seat.sizes[1] and c.asks_for_tallies
        }

    def _hidden_points(self) -> dict[str, Any]:
        """A member has one open order at a time, so the jobs make way for the sum. They are then given again, and a
        member that has done its job meanwhile sends the reply that it stored."""
        c = self._c
        progress = self._progress
        c.task_queue.withdraw()
        self._posted.clear()
        keys = {seat: bytes.fromhex(key) for seat, key in progress.score_keys.items()}
        totals = sum_scores(c, keys, {label: progress.unscored.get(label, []) for label in progress.scoring})
        return {
            label: c.judge_total(label, progress.scoring[label], own.tally, own.seats) for label, own in totals.items()
        }

    def _note_hold_up(self) -> None:
        """Jobs wait for anybody who is there, but the last round waits to be scored by a quorum."""
        c = self._c
        progress = self._progress
        there = self._there()
        asked = [number for number, seat in enumerate(progress.seats) if c.registry.belongs(seat.member_id)]
        is_last = progress.round >= (c.settings.training.rounds or 0)
        is_stuck = not there or (is_last and not there.intersection(progress.scorers))
        c.task_queue.set_hold_up(no_quorum(len(asked) - len(there), len(asked)) if is_stuck else None)
