"""All that a team's thread holds while it trains, and the bookkeeping that its schedules share."""

from __future__ import annotations

import hashlib
import json
import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.faults import MethodError
from tailorfed.core.batch import Examples
from tailorfed.core.context import Problem
from tailorfed.core.record import Record
from tailorfed.core.schedules import Asynchronous
from tailorfed.core.seats import grown
from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.engine.arrivals import Updater
from tailorfed.engine.server import MethodServer
from tailorfed.evaluate.results.groups import GROUP, describe_groups
from tailorfed.evaluate.selection import merit
from tailorfed.evaluate.tallies import tally_scores, tally_size
from tailorfed.experiment.results.protection_results import protection_so_far
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.joining import agreed_settings_of
from tailorfed.network.coordinator.records.member_registry import MemberRegistry
from tailorfed.network.coordinator.records.progress import Mark
from tailorfed.network.coordinator.training.blind import as_the_coordinator_has_it
from tailorfed.network.coordinator.training.store import Ledger
from tailorfed.network.hiding import Hiding
from tailorfed.network.payloads import open_payload
from tailorfed.network.task_code import make_plans, settled_settings, task_methods, task_model
from tailorfed.network.transport.replies import ReplyValidator
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.store.codec import encode_arrays
from tailorfed.store.files import write_atomically

_GLANCE_SECONDS = 1.0
_SETS_REMEMBERED = 32
_WORST = (-math.inf, -math.inf)


class Campaign:
    def __init__(self, home: Home, registry: MemberRegistry, task_queue: TaskQueue) -> None:
        self.home = home
        self.registry = registry
        self.task_queue = task_queue
        self.team = registry.team
        self.folder = home.team_folder(self.team.id)
        self.ledger = Ledger(home, self.team.id)
        self.progress = self.ledger.progress
        self._glanced = 0.0
        self.plan()

    def plan(self) -> None:
        team = self.team
        agreed = agreed_settings_of(self.home, self.team.id)
        seats = len(self.progress.seats)
        assert agreed
        self.agreed = agreed
        self.schema = Schema.model_validate(agreed.agreed_schema)
        self.settings = settled_settings(team.task, agreed)
        self.metric = self.settings.evaluation.metric or ""
        methods = task_methods(team.task, team.code)
        model = task_model(team.task.model, team.code)
        self.hiding = Hiding.of(team.task, methods)
        problem = replace(Problem(**agreed.problem), clients=seats)
        _, plans = make_plans(methods, model, self.schema, self.settings, problem, seats)
        self.plans = {label: as_the_coordinator_has_it(plan) for label, plan in plans.items()}
        public = Examples(**vars(open_payload(self.folder / "public.safetensors").tree())) if team.task.public else None
        self.validator = ReplyValidator(self.plans, self.schema, self.metric, public, self.hiding)

    @property
    def labels(self) -> list[str]:
        """Of the methods that have not failed."""
        return [label for label, track in self.progress.tracks.items() if track.error is None]

    @property
    def fewest_members(self) -> int:
        """In a hidden sum: as many as the task says, or more if a member insists."""
        insisted = [seat.fewest_members for seat in self.progress.seats if seat.belongs]
        return max([self.hiding.rules.min_members, *insisted])

    @property
    def asks_for_tallies(self) -> bool:
        """Not of a handful of people. Nor under row-level privacy, where personal models learn without noise."""
        totals = self.progress.totals
        return self.settings.protection.dp_level != "row" and (totals is None or totals.people[1] >= FEWEST_PEOPLE)

    @property
    def rounds_charged(self) -> int:
        """To a privacy budget. A row's is spent once an update is sent, and a client's once a model is."""
        if self.settings.protection.dp_level == "row":
            return min(self.progress.asked, self.settings.protection.dp_rounds or 0)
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
        held = self.ledger.held
        seats = len(self.progress.seats)
        for label in self.labels:
            with self.failing(label):
                plan = self.plans[label]
                state = (Updater(plan) if self.is_asynchronous(label) else MethodServer(plan)).initial()
                tallies = torch.zeros(seats, tally_size(self.metric, self.schema), dtype=torch.float64)
                if label in held:
                    if held[label].tallies.shape[1] == tallies.shape[1]:  # format 1 has histograms for AUC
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
        track.error = reason
        track.kept = None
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
            if own.any() and not table[seat].any():  # earlier rounds were judged without this member
                self.progress.tracks[label].kept = None
            table[seat] = own
        self.ledger.held[label] = self.ledger.held[label].but(tallies=table)

    def judge(self, label: str, mark: Mark) -> dict[str, Any]:
        """By the tallies that members told openly. Returns the round's point on the curve."""
        score, loss = tally_scores(self.metric, self.ledger.held[label].tallies.sum(dim=0).numpy(), self.schema)
        mark.merit = merit(self.metric, score, loss)
        return self._keep_if_best(label, mark, score, loss)

    def judge_total(self, label: str, mark: Mark, total: np.ndarray, seats: Collection[int]) -> dict[str, Any]:
        """By a hidden sum of the tallies of these `seats`.

        Other members have other scores, and an absent one cannot be filled in. So the first round with a new set of
        members counts as equal to the round before, and that set's later rounds are measured from there. If the round
        before was the best, training was still improving, and this one takes its place.
        """
        track = self.progress.tracks[label]
        wins_ties = False
        score, loss = tally_scores(self.metric, total, self.schema)
        if loss is not None:
            own = merit(self.metric, score, loss)
            before = track.last_merit or own
            members = hashlib.sha256(str(sorted(seats)).encode()).hexdigest()[:16]
            wins_ties = members not in track.offsets
            offset = track.offsets.pop(members, (before[0] - own[0], before[1] - own[1]))
            track.offsets = dict([*track.offsets.items(), (members, offset)][-_SETS_REMEMBERED:])
            mark.merit = track.last_merit = before if wins_ties else (own[0] + offset[0], own[1] + offset[1])
        return self._keep_if_best(label, mark, score, loss, wins_ties)

    def _keep_if_best(
        self, label: str, mark: Mark, score: float | None, loss: float | None, wins_ties: bool = False
    ) -> dict[str, Any]:
        track = self.progress.tracks[label]
        is_best = track.kept is None or (mark.merit or _WORST) > (track.kept.merit or _WORST)
        if wins_ties and track.kept is not None and mark.merit == track.kept.merit:
            is_best = True
        if loss is not None and (is_best or self.plans[label].method.selects_itself):
            track.kept = mark
        return {"round": mark.round, "val": score, "val_loss": loss, "bytes": track.bytes_up + track.bytes_down}

    def is_scored(self, round: int) -> bool:
        return round > 0 and (
            round % (self.settings.evaluation.eval_every or 1) == 0 or round == self.settings.training.rounds
        )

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
        if progress.stage == "train" and self.registry.call(progress):
            self.plan()
            self.seat_everyone()
            progress.end_scoring()
            for track in progress.tracks.values():
                track.kept = None  # the newcomer has no model of that round
        self.ledger.commit(entry)
        self.task_queue.tidy([job.instruction.id for job in progress.jobs.values()])
        if time.monotonic() - self._glanced >= _GLANCE_SECONDS:
            self.show()

    def show(self, **more: Any) -> None:
        """What the console and `team status` show beside the curves."""
        progress, val, maps, groups = self.progress, {}, {}, {}  # type: ignore[var-annotated]
        members = [seat.name for seat in progress.seats]
        for label, held in self.ledger.held.items():
            tallies = () if self.hiding.summaries else zip(progress.seats, held.tallies.numpy(), strict=True)
            for seat, own in tallies:
                val.setdefault(seat.member_id, {})[label] = tally_scores(self.metric, own, self.schema)[0]
            with suppress(MethodError):
                pictures = MethodServer(self.plans[label]).pictures(self.server(label), progress.round)
                maps |= {label: pictures["collaboration"]} if "collaboration" in pictures else {}
                groups |= {label: describe_groups(pictures[GROUP], members)} if GROUP in pictures else {}
        if maps:
            write_atomically(self.folder / "collaboration.safetensors", encode_arrays(maps, {"members": members}))
        failed = {label: track.error for label, track in progress.tracks.items() if track.error}
        remarks = {
            "notes": progress.notes,
            "warnings": [*progress.warnings, *self.troubles()],
        }
        glance = {"metric": self.metric, "val": val, "failed": failed, "groups": groups, **remarks, **more}
        glance["protection"] = protection_so_far(
            self.settings, self.plans, self.rounds_charged, told=self.hiding.summary(self.settings)
        )
        self.home.execute("UPDATE trainings SET glance = ? WHERE team = ?", json.dumps(glance), self.team.id)
        self._glanced = time.monotonic()

    def troubles(self) -> list[str]:
        tracks = [track for track in self.progress.tracks.values() if track.error is None]
        return [f"A member's work was left out: {reason}" for track in tracks for reason in track.troubles.values()]
