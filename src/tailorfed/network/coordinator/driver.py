"""A team's thread: from wherever the ledger says that the team stands, until it is over or paused."""

from __future__ import annotations

import secrets
import threading
from contextlib import suppress
from functools import partial

import numpy as np

from tailorfed.core.quorum import replies_needed
from tailorfed.evaluate.tallies import tally_size
from tailorfed.experiment.settings.defaults import settle_from_sums
from tailorfed.experiment.settings.input_sizes import SIZE_SUMS, InputSizes
from tailorfed.network.coordinator.arrivals import Arrivals
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.ending.closing import Closing
from tailorfed.network.coordinator.founding.agreeing import Founding
from tailorfed.network.coordinator.founding.full_sums import FullSums, RosterBroken
from tailorfed.network.coordinator.lockstep import play_round
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.joining import agreed_settings_of
from tailorfed.network.coordinator.records.member_facts import write_fact
from tailorfed.network.coordinator.records.member_registry import MemberRegistry
from tailorfed.network.coordinator.records.teams import Team, move
from tailorfed.network.task_code import SETTLED
from tailorfed.network.transport.gathering import POLL_SECONDS, Interrupted
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.network.wording import NOBODY_LEFT, cannot_hide


def drive(home: Home, team: Team, task_queue: TaskQueue, closing: threading.Event) -> None:
    registry = MemberRegistry(home, team, task_queue, closing)
    try:
        if agreed_settings_of(home, team.id) is None and not Founding(home, registry, task_queue).run():
            return
    except Interrupted:
        if not closing.is_set():
            move(home, team.id, ["stopping"], "stopped", "coordinator")
        return
    c = Campaign(home, registry, task_queue)
    try:
        if c.progress.stage != "finish" and not _train(c):
            return
    except Interrupted:
        task_queue.withdraw()
        if closing.is_set():
            return
        c = Campaign(home, registry, task_queue)  # without whatever the open step had begun
        c.progress.asked += 1
        if not c.progress.round:
            move(home, team.id, ["stopping"], "stopped", "coordinator")
            return
        c.progress.stage = "finish"
        c.progress.jobs = {}
        c.progress.scoring = {}
        c.commit()
    if not c.labels:
        c.show()
        reason = next(iter(c.progress.tracks.values())).error
        move(
            home, team.id, ["running", "paused", "stopping"], "failed", "coordinator", f"Every method failed. {reason}"
        )
        return
    registry.stops_on_request = False
    try:
        Closing(c).run()
    except Interrupted:
        return


def _train(c: Campaign) -> bool:
    """Whether training is over, rather than paused."""
    c.registry.check()
    if c.progress.stage == "prepare":
        c.show()
        _prepare(c)
    elif c.progress.totals is None:
        _leave_format_1(c)
    step = Arrivals(c).step if any(map(c.is_asynchronous, c.plans)) else partial(play_round, c)
    while c.progress.stage != "finish":
        answered = c.task_queue.answered()
        c.registry.check()
        if c.registry.team.state == "paused":
            c.show()
            return False
        seated = {seat.member_id for seat in c.progress.seats if seat.sizes[0]}
        able = seated.intersection(c.registry.joined) or any(seat.sizes[0] for seat in c.registry.ready.values())
        if answered or able:
            step()
        else:
            c.task_queue.set_hold_up(NOBODY_LEFT)
            c.task_queue.wait(POLL_SECONDS)
    return True


def _leave_format_1(c: Campaign) -> None:
    """Replies that were stored for the open step may have tallies of a form that is no longer asked for."""
    stored = [held.tallies.shape[1] for held in c.ledger.held.values()]
    has_changed = any(size != tally_size(c.metric, c.schema) for size in stored) or not c.asks_for_tallies
    if has_changed and write_fact(c.home, f"upgraded {c.team.id}", "1"):
        c.seat_everyone()
        c.progress.end_scoring()
        jobs = c.progress.jobs.items()
        c.progress.jobs = {
            seat: job for seat, job in jobs if not any(part.score for part in job.instruction.parts.values())
        }
        if c.is_scored(c.progress.round) or any(map(c.is_asynchronous, c.plans)):
            c.commit()  # the next step asks anew


def _input_sizes(c: Campaign) -> InputSizes:
    """Members answer once they have encoded their rows and built the model."""

    def needed(asked: int) -> int:
        return max(replies_needed(c.settings.scheduling.quorum, asked), min(fewest, asked))

    while True:
        c.registry.check()
        c.registry.call(c.progress)
        fewest = c.fewest_members if c.hiding.summaries else 1
        member_ids = [seat.member_id for seat in c.progress.seats if seat.belongs]
        if len(member_ids) < fewest:
            c.task_queue.set_hold_up(cannot_hide(len(member_ids), fewest))
            c.task_queue.answered()
            c.task_queue.wait(POLL_SECONDS)
            continue
        sums = FullSums(c.task_queue, c.registry, c.progress.step, member_ids, needed)
        with suppress(RosterBroken):
            if len(sums.member_ids) >= fewest:
                return InputSizes(sums.total("prepare", SIZE_SUMS, wide=True))


def _prepare(c: Campaign) -> None:
    """Settles the defaults that follow from the data."""
    progress = c.progress
    methods = [plan.method for plan in c.plans.values()]
    class_rows = progress.totals.class_rows if progress.totals and c.team.task.stream is None else None
    counts = None if class_rows is None else np.array(class_rows)
    settings = settle_from_sums(c.team.task.settings(), c.schema.task, _input_sizes(c), methods, counts)
    settled = settings.flat(include=set(SETTLED), exclude_none=True)
    agreed = c.agreed.model_copy(update={"settled": settled})
    with c.home.transaction():
        c.home.execute("UPDATE charters SET content = ? WHERE team = ?", agreed.model_dump_json(), c.team.id)
        c.home.execute("UPDATE trainings SET rounds = ? WHERE team = ?", settled["rounds"], c.team.id)
    c.plan()
    c.seat_everyone()
    progress.lots = secrets.token_hex(32) if settings.protection.dp_epsilon and settings.scheduling.sample else None
    progress.stage = "train" if c.labels else "finish"
    c.commit()
