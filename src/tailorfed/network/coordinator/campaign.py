"""All that a team's thread holds while it trains, and the bookkeeping that its schedules share."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tailorfed.core.batch import Examples
from tailorfed.core.context import Problem
from tailorfed.core.record import Record
from tailorfed.core.schedules import Asynchronous
from tailorfed.core.seats import grown
from tailorfed.data.schema import Schema
from tailorfed.evaluate.groups import GROUP, describe_groups
from tailorfed.evaluate.selection import merit
from tailorfed.evaluate.tallies import tally_scores, tally_size
from tailorfed.experiment.protection_results import protection_so_far
from tailorfed.network.coordinator.blind import as_the_coordinator_has_it
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.joining import charter_of
from tailorfed.network.coordinator.ledger import Ledger
from tailorfed.network.coordinator.progress import Mark
from tailorfed.network.coordinator.roll import Roll
from tailorfed.network.hub.desk import Desk
from tailorfed.network.hub.replies import Examiner
from tailorfed.network.parcels import open_parcel
from tailorfed.network.task_code import make_plans, settled_settings, task_methods, task_model
from tailorfed.runtime.faults import MethodError
from tailorfed.schedule.arrivals import Updater
from tailorfed.schedule.server import MethodServer
from tailorfed.store.codec import encode_arrays
from tailorfed.store.files import write_atomically

_GLANCE_SECONDS = 1.0


class Campaign:
    def __init__(self, home: Home, roll: Roll, desk: Desk) -> None:
        self.home, self.roll, self.desk, self.team = home, roll, desk, roll.team
        self.folder = home.team_folder(self.team.id)
        self.ledger = Ledger(home, self.team.id)
        self.progress = self.ledger.progress
        self._glanced = 0.0
        self.hold_up: str | None = None  # why no round can open
        self.plan()

    def plan(self) -> None:
        team, charter, seats = self.team, charter_of(self.home, self.team.id), len(self.progress.seats)
        assert charter
        self.charter, self.schema = charter, Schema.model_validate(charter.agreed_schema)
        self.settings = settled_settings(team.task, charter)
        self.metric = self.settings.metric or ""
        methods, model = task_methods(team.task, team.code), task_model(team.task.model, team.code)
        problem = replace(Problem(**charter.problem), clients=seats)
        _, plans = make_plans(methods, model, self.schema, self.settings, problem, seats)
        self.plans = {label: as_the_coordinator_has_it(plan) for label, plan in plans.items()}
        public = Examples(**vars(open_parcel(self.folder / "public.safetensors").tree())) if team.task.public else None
        self.examiner = Examiner(self.plans, self.schema, self.metric, public)

    @property
    def labels(self) -> list[str]:
        """Of the methods that have not failed."""
        return [label for label, track in self.progress.tracks.items() if track.error is None]

    @property
    def rounds_charged(self) -> int:
        """To a privacy budget. A row's is spent once an update is sent, and a client's once a model is."""
        if self.settings.dp_level == "row":
            return min(self.progress.asked, self.settings.dp_rounds or 0)
        return self.progress.round

    def is_asynchronous(self, label: str) -> bool:
        return isinstance(self.plans[label].schedule, Asynchronous)

    def server(self, label: str, held: Mapping[str, Record] | None = None) -> Record:
        state: Record = (self.ledger.held if held is None else held)[label].state
        return state.server if self.is_asynchronous(label) else state

    def set_state(self, label: str, state: Record) -> None:
        self.ledger.held[label] = self.ledger.held[label].but(state=state)

    def seat_everyone(self) -> None:
        """Gives every method a state with room for every seat."""
        held, seats = self.ledger.held, len(self.progress.seats)
        for label in self.labels:
            with self.failing(label):
                plan = self.plans[label]
                state = (Updater(plan) if self.is_asynchronous(label) else MethodServer(plan)).initial()
                tallies = torch.zeros(seats, tally_size(self.metric, self.schema), dtype=torch.float64)
                if label in held:
                    tallies = grown(held[label].tallies, tallies)
                    state = held[label].state if self.is_asynchronous(label) else grown(held[label].state, state)
                held[label] = Record(state=state, tallies=tallies)

    @contextmanager
    def failing(self, label: str) -> Iterator[None]:
        """A method that fails stops, and the others go on."""
        try:
            yield
        except MethodError as error:
            self.fail(label, str(error))

    def fail(self, label: str, reason: str) -> None:
        track = self.progress.tracks[label]
        track.error, track.kept = reason, None
        self.ledger.held.pop(label, None)
        self.progress.scoring.pop(label, None)
        self.home.audit("coordinator", "gave up a method", self.team.id, reason)

    def note_troubles(self, label: str, errors: Mapping[int, str]) -> None:
        troubles = self.progress.tracks[label].troubles
        for seat in errors.keys() - troubles.keys():
            troubles[seat] = errors[seat]
            self.home.audit(f"member {self.progress.seats[seat].name}", "reported a fault", self.team.id, errors[seat])

    def mark(self, label: str, done: int) -> Mark:
        progress = self.progress
        return Mark(round=progress.round, done=done, step=progress.step, states=dict(progress.tracks[label].states))

    def take_tallies(self, label: str, tallies: Mapping[int, Tensor]) -> None:
        """A member that is absent counts with its last tally, so that rounds stay comparable."""
        table = self.ledger.held[label].tallies.clone()
        for seat, own in tallies.items():
            if not table[seat].any():  # earlier rounds were judged without this member
                self.progress.tracks[label].kept = None
            table[seat] = own
        self.ledger.held[label] = self.ledger.held[label].but(tallies=table)

    def judge(self, label: str, mark: Mark) -> dict[str, Any]:
        """Keeps the round if it is the best so far. Returns its point on the curve."""
        track = self.progress.tracks[label]
        score, loss = tally_scores(self.metric, self.ledger.held[label].tallies.sum(dim=0).numpy(), self.schema)
        mark.merit = merit(self.metric, score, loss)
        is_best = track.kept is None or track.kept.merit is None or mark.merit > track.kept.merit
        if loss is not None and (is_best or self.plans[label].method.selects_itself):
            track.kept = mark
        return {"round": mark.round, "val": score, "val_loss": loss, "bytes": track.bytes_up + track.bytes_down}

    def is_scored(self, round: int) -> bool:
        return round > 0 and (round % (self.settings.eval_every or 1) == 0 or round == self.settings.rounds)

    def hold_for(self, seat: int) -> list[str]:
        """The member's states that may still be needed."""
        progress = self.progress
        holders = [*progress.tracks.values(), *(track.kept for track in progress.tracks.values())]
        return sorted(
            {own.states[seat] for own in (*holders, *progress.scoring.values()) if own and seat in own.states}
        )

    def commit(self, entry: dict[str, Any] | None = None) -> None:
        """Newcomers get their seats only here, so that the orders of a step never change."""
        progress = self.progress
        if progress.stage == "train" and self.roll.call(progress):
            self.plan()
            self.seat_everyone()
            progress.scoring, progress.scorers = {}, []
            for track in progress.tracks.values():
                track.kept = None  # the newcomer has no model of that round
        self.ledger.commit(entry)
        self.desk.tidy([job.order.id for job in progress.jobs.values()])
        if time.monotonic() - self._glanced >= _GLANCE_SECONDS:
            self.show()

    def show(self, **more: Any) -> None:
        """What the console and `team status` show beside the curves."""
        progress, val, maps, groups = self.progress, {}, {}, {}  # type: ignore[var-annotated]
        members = [seat.name for seat in progress.seats]
        for label, held in self.ledger.held.items():
            for seat, own in zip(progress.seats, held.tallies.numpy(), strict=True):
                val.setdefault(seat.tenure, {})[label] = tally_scores(self.metric, own, self.schema)[0]
            with suppress(MethodError):
                pictures = MethodServer(self.plans[label]).pictures(self.server(label), progress.round)
                maps |= {label: pictures["collaboration"]} if "collaboration" in pictures else {}
                groups |= {label: describe_groups(pictures[GROUP], members)} if GROUP in pictures else {}
        if maps:
            write_atomically(self.folder / "collaboration.safetensors", encode_arrays(maps, {"members": members}))
        failed = {label: track.error for label, track in progress.tracks.items() if track.error}
        remarks = {"notes": progress.notes, "warnings": [*progress.warnings, *self.troubles()], "hold_up": self.hold_up}
        glance = {"metric": self.metric, "val": val, "failed": failed, "groups": groups, **remarks, **more}
        glance["protection"] = protection_so_far(self.settings, self.plans, self.rounds_charged)
        self.home.execute("UPDATE trainings SET glance = ? WHERE team = ?", json.dumps(glance), self.team.id)
        self._glanced = time.monotonic()

    def troubles(self) -> list[str]:
        tracks = [track for track in self.progress.tracks.values() if track.error is None]
        return [f"A member's work was left out: {reason}" for track in tracks for reason in track.troubles.values()]
