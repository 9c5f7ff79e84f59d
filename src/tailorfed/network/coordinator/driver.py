"""A team's thread. From the last commit on, it agrees on the columns, trains, and collects the final scores."""

from __future__ import annotations

import threading
from contextlib import suppress

from tailorfed.network.coordinator.ending.closing import Closing
from tailorfed.network.coordinator.founding.agreeing import Founding
from tailorfed.network.coordinator.founding.defaults import settle_defaults
from tailorfed.network.coordinator.founding.warm_start import start_warm
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.joining import agreed_settings_of
from tailorfed.network.coordinator.records.teams import Team, move
from tailorfed.network.coordinator.records.trainings import clear_files
from tailorfed.network.coordinator.training.dashboard import publish
from tailorfed.network.coordinator.training.loop import train
from tailorfed.network.coordinator.training.registry import MemberRegistry
from tailorfed.network.coordinator.training.restoring import go_on_after_restore
from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.network.transport.gathering import Interrupted
from tailorfed.network.transport.task_queue import TaskQueue


def drive(home: Home, record: Team, task_queue: TaskQueue, shutdown: threading.Event) -> None:
    """Runs a team until it is over or paused, or until the coordinator sets `shutdown`."""
    registry = MemberRegistry(home, record, task_queue, shutdown)
    try:
        if agreed_settings_of(home, record.id) is None:
            clear_files(home, record.id)  # of the last training, if a crash came after this one was defined
            if not Founding(home, registry, task_queue).run():
                return
        team = TrainingTeam(home, registry, task_queue)
        go_on_after_restore(team)
        if team.progress.stage == "prepare":
            publish(team)
            settle_defaults(team)
            start_warm(team)
        if team.progress.stage != "finish":
            if not train(team):
                return
            _end_training(team)
    except Interrupted:
        task_queue.withdraw()
        if shutdown.is_set():
            return
        stopped = _stop_training(home, registry, task_queue)
        if stopped is None:
            move(home, record.id, ["stopping"], "stopped", "coordinator")
            return
        team = stopped
    if not team.running:
        publish(team)
        reason = f"Every method failed. {next(iter(team.progress.run.methods.values())).error}"
        move(home, record.id, ["running", "paused", "stopping"], "failed", "coordinator", reason)
        return
    registry.stops_on_request = False
    with suppress(Interrupted):
        Closing(team).run()


def _stop_training(home: Home, registry: MemberRegistry, task_queue: TaskQueue) -> TrainingTeam | None:
    """Ends training at the last commit, as the initiator has asked. Returns None if no round is complete."""
    if agreed_settings_of(home, registry.team.id) is None:
        return None
    team = TrainingTeam(home, registry, task_queue)  # without whatever the open step had begun
    if not team.round:
        return None
    team.progress.rounds_asked += 1
    _end_training(team)
    return team


def _end_training(team: TrainingTeam) -> None:
    team.task_queue.withdraw()
    team.progress.stage = "finish"
    team.progress.jobs = {}
    team.progress.scoring = None
    team.commit()
