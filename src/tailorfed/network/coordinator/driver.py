"""A team's thread: from wherever the ledger says that the team stands, until it is over or paused."""

from __future__ import annotations

import secrets
import threading
from functools import partial

import numpy as np

from tailorfed.core.quorum import replies_needed
from tailorfed.experiment.defaults import settle
from tailorfed.network.coordinator.arrivals import Arrivals
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.ending import Closing
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.lockstep import play_round
from tailorfed.network.coordinator.roll import Roll
from tailorfed.network.coordinator.teams import Team, move
from tailorfed.network.hub.desk import Desk, Posted
from tailorfed.network.hub.gathering import GLANCE_SECONDS, Interrupted, gather
from tailorfed.network.hub.replies import MESSAGE_BYTES, open_reply
from tailorfed.network.parcels import Form, Parcel
from tailorfed.network.protocol import Order, Received
from tailorfed.network.task_code import SETTLED


def drive(home: Home, team: Team, desk: Desk, closing: threading.Event) -> None:
    roll = Roll(home, team, desk, closing)
    c = Campaign(home, roll, desk)
    try:
        if c.progress.stage != "finish" and not _train(c):
            return
    except Interrupted:
        desk.withdraw()
        if closing.is_set():
            return
        c = Campaign(home, roll, desk)  # without whatever the open step had begun
        c.progress.asked += 1
        if not c.progress.round:
            move(home, team.id, ["stopping"], "stopped", "coordinator")
            return
        c.progress.stage, c.progress.jobs, c.progress.scoring = "finish", {}, {}
        c.commit()
    if not c.labels:
        c.show()
        reason = next(iter(c.progress.tracks.values())).error
        move(
            home, team.id, ["running", "paused", "stopping"], "failed", "coordinator", f"Every method failed. {reason}"
        )
        return
    roll.heeds_stop = False
    try:
        Closing(c).run()
    except Interrupted:
        return


def _train(c: Campaign) -> bool:
    """Whether training is over, rather than paused."""
    c.roll.check()
    if c.progress.stage == "prepare":
        _prepare(c)
    step = Arrivals(c).step if any(map(c.is_asynchronous, c.plans)) else partial(play_round, c)
    while c.progress.stage != "finish":
        answered = c.desk.answered()
        c.roll.check()
        if c.roll.team.state == "paused":
            c.show()
            return False
        if answered or any(member.train_rows for member in c.roll.joined.values()):
            step()
        else:
            c.desk.wait(GLANCE_SECONDS)
    return True


def _prepare(c: Campaign) -> None:
    """Members encode their rows and build the model, and the defaults that follow from the data are settled."""
    progress, order = c.progress, Order(id=str(c.progress.step), kind="prepare")

    def steepness(received: Received) -> float | None:
        reply, opened = open_reply(received, order)
        opened.tree_of(Form.record({}))
        return reply.steepness

    posted = Posted(order.id, Parcel(order.model_dump_json(exclude_defaults=True)), MESSAGE_BYTES, steepness)
    tenures = [seat.tenure for seat in progress.seats]
    c.desk.post(dict.fromkeys(tenures, posted))
    needed = partial(replies_needed, c.settings.quorum)
    files = gather(c.desk, c.roll, dict.fromkeys(tenures, 1), needed, None)  # loading is no round, and has no deadline
    told = [steepness(files[tenure]) if tenure in files else None for tenure in tenures]
    sizes = np.array([seat.sizes[0] for seat in progress.seats])
    methods = [plan.method for plan in c.plans.values()]
    settings = settle(c.team.task.settings(), c.schema.task, sizes, told.__getitem__, methods)
    settled = settings.model_dump(include=set(SETTLED), exclude_none=True)
    charter = c.charter.model_copy(update={"settled": settled})
    with c.home.transaction():
        c.home.execute("UPDATE charters SET content = ? WHERE team = ?", charter.model_dump_json(), c.team.id)
        c.home.execute("UPDATE trainings SET rounds = ? WHERE team = ?", settled["rounds"], c.team.id)
    c.plan()
    c.seat_everyone()
    progress.lots = secrets.token_hex(32) if settings.dp_epsilon and settings.sample else None
    progress.stage = "train" if c.labels else "finish"
    c.commit()
