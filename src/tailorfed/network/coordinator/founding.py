"""Starting a team: a survey of its members' columns gives one schema, and each member checks its own file against it.

The difference between two sums of one question over different members is those members' own answer. So the survey is
first taken coarsely, with answers that are safe to read one by one, as often as it takes for all to agree. The exact
one is then taken with a single set of members.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np
import torch

from tailorfed.core.context import Problem
from tailorfed.core.quorum import replies_needed
from tailorfed.core.record import Record
from tailorfed.data.public import read_public
from tailorfed.data.sites import Agreement, Outline, Survey
from tailorfed.data.survey.questions import Question
from tailorfed.data.tables.spelling import listed
from tailorfed.errors import InputError
from tailorfed.experiment.protection_options import DEFAULT_DELTA
from tailorfed.experiment.protection_results import budget_warnings
from tailorfed.network.coordinator.founders import check_enough_founders, fewest_founders, founders
from tailorfed.network.coordinator.full_sums import FullSums, RosterBroken
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.joining import survey_of
from tailorfed.network.coordinator.member_facts import read_fact, set_disagreement, write_fact
from tailorfed.network.coordinator.members import Member
from tailorfed.network.coordinator.progress import Progress, Seat, Totals, Track
from tailorfed.network.coordinator.roll import Roll
from tailorfed.network.coordinator.teams import Team, move
from tailorfed.network.hub.desk import Desk
from tailorfed.network.parcels import Parcel
from tailorfed.network.protocol import Charter
from tailorfed.network.task_code import describe_model, make_plans, settled_settings, task_methods, task_model
from tailorfed.privacy.row_noise import survey_noise
from tailorfed.store.files import write_atomically


class Founding:
    def __init__(self, home: Home, roll: Roll, desk: Desk) -> None:
        self._home, self._roll, self._desk, self._team = home, roll, desk, roll.team
        self._settings = roll.team.task.settings()
        self._fact = f"surveyed {roll.team.id}"  # the tenures of those in the exact survey, from its first question on

    def run(self) -> bool:
        """Whether the team has its charter. If not, it is waiting again, with the reason as its error."""
        try:
            while True:
                with suppress(RosterBroken):
                    self._attempt()
                    return True
        except InputError as error:
            move(self._home, self._team.id, ["running", "paused"], "waiting", "coordinator", str(error))
            return False

    def _attempt(self) -> None:
        home, team = self._home, self._team
        sums, members = self._call_roll()
        is_noisy, is_shared = self._settings.dp_level == "row", len(members) > 1
        if is_shared and not is_noisy:  # under noise, a question that is asked again must get the very same answer
            sums.share_secret()
        survey = None
        if not is_noisy:
            survey = self._survey(sums, members, is_coarse=True)
            self._check(sums, members, survey.outline())
        is_first = read_fact(home, self._fact) in (None, json.dumps(sums.tenures))
        if survey is None or (is_shared and is_first):
            write_fact(home, self._fact, json.dumps(sums.tenures))
            survey = self._survey(sums, members, is_coarse=not is_shared)
            self._check(sums, members, survey.outline())
        self._roll.check()
        if not self._roll.ready.keys() >= set(sums.tenures):
            raise RosterBroken
        seats = [self._roll.ready[tenure].model_copy() for tenure in sums.tenures]
        charter, progress, public = _draft(home, team, survey.agreement(), seats)
        with home.transaction():
            if public is not None:
                write_atomically(home.team_folder(team.id) / "public.safetensors", public)
            home.execute("INSERT INTO charters VALUES (?, ?)", team.id, charter.model_dump_json())
            home.execute("INSERT INTO progress VALUES (?, ?)", team.id, progress.model_dump_json())
            write_fact(home, self._fact, None)

    def _call_roll(self) -> tuple[FullSums, list[Member]]:
        """Members that are away join late. But those of an exact survey that was cut short are waited for."""
        home, team = self._home, self._team
        self._roll.check()
        check_enough_founders(home, team)
        members = {member.tenure or "": member for member in founders(home, team)}
        earlier = json.loads(read_fact(home, self._fact) or "[]")
        fewest = fewest_founders(home, team, list(members.values()))
        is_resumed = len(earlier) >= fewest and members.keys() >= set(earlier)

        def needed(asked: int) -> int:
            return asked if is_resumed else max(replies_needed(self._settings.quorum, asked), min(fewest, asked))

        sums = FullSums(self._desk, self._roll, 0, earlier if is_resumed else members, needed)
        present = [members[tenure] for tenure in sums.tenures]
        if len(present) < fewest_founders(home, team, present):
            raise RosterBroken
        return sums, present

    def _survey(self, sums: FullSums, members: list[Member], is_coarse: bool) -> Survey:
        survey = survey_of(self._home, self._team, members)
        while (question := survey.question) is not None:
            if self._settings.dp_level == "row":
                survey.receive(*self._noisy_total(sums, question, is_coarse))
            else:
                survey.receive(_total(sums, question, is_coarse), 0.0)
        return survey

    def _noisy_total(self, sums: FullSums, question: Question, is_coarse: bool) -> tuple[np.ndarray, float]:
        """With its noise. It is kept for later attempts, whose other totals would lead to questions over the budget."""
        asked = hashlib.sha256(question.model_dump_json(include={"parts"}).encode()).hexdigest()
        fact, settings = f"noisy total {self._team.id} {asked}", self._settings
        if (stored := read_fact(self._home, fact)) is None:
            assert settings.dp_epsilon
            noise = survey_noise(settings.dp_epsilon, settings.dp_delta or DEFAULT_DELTA, question, len(sums.tenures))
            stored = json.dumps([_total(sums, question, is_coarse).tolist(), noise])
            write_fact(self._home, fact, stored)
        total, noise = json.loads(stored)
        return np.array(total), noise

    def _check(self, sums: FullSums, members: list[Member], outline: Outline) -> None:
        """Raises `InputError` if any member's file disagrees with the team's."""
        found = sums.disagreements(outline.model_dump(mode="json"))
        for member in members:
            set_disagreement(self._home, member, found.get(member.tenure or "", []))
        if refused := [member.name for member in members if member.tenure in found]:
            if read_fact(self._home, self._fact):  # the next exact totals would differ by just what is mended
                write_fact(self._home, self._fact, "[]")
            raise InputError(
                f"The data of {listed(refused)} disagree with the team's, so nothing was trained. Each was shown its "
                "differences, and can mend or confirm them and run its `tailorfed join` again. Then, or to go on "
                "without them, run `tailorfed team start` again."
            )


def _total(sums: FullSums, question: Question, is_coarse: bool) -> np.ndarray:
    asked = question.model_dump(mode="json")
    return sums.total("survey", question.size, wide=False, question=asked, is_coarse=is_coarse)


def _draft(home: Home, team: Team, agreement: Agreement, seats: list[Seat]) -> tuple[Charter, Progress, Parcel | None]:
    """Every method is planned once, to refuse early."""
    task, schema = team.task, agreement.schema
    rows = read_public(next((home.team_folder(team.id) / "public").iterdir()), schema) if task.public else None
    in_order = schema.is_in_order(agreement.split.time or task.data_options().named_time)
    problem = Problem.of(schema.task, schema.outputs, np.array(agreement.sizes[:1]), rows, in_order)
    problem = replace(problem, clients=len(seats))
    charter = Charter(
        agreed_schema=schema.model_dump(mode="json"),
        problem=asdict(problem),
        settled={},
        model={},
        outline=agreement.outline.model_dump(mode="json"),
    )
    methods, spec = task_methods(task, team.code), task_model(task.model, team.code)
    model, plans = make_plans(methods, spec, schema, settled_settings(task, charter), problem, len(seats))
    for name in set(task.client_model.values()):
        make_plans({}, task_model(name, team.code), schema, settled_settings(task, charter), problem, len(seats))

    public = None
    if rows is not None:
        y = (
            np.zeros(len(rows[0]), np.float32 if schema.task == "regression" else np.int64)
            if rows[1] is None
            else rows[1]
        )
        public = Parcel("{}", Record(x=torch.tensor(rows[0]), y=torch.tensor(y)))
    notes = [*agreement.notes, *(f"{label}: {note}" for label, plan in plans.items() for note in plan.notes)]
    warnings = [*agreement.warnings, *budget_warnings(task.settings(), len(seats), task.settings().rounds)]
    totals = Totals(
        rows=agreement.sizes, people=agreement.people, class_rows=agreement.class_rows, split=asdict(agreement.split)
    )
    progress = Progress(
        seats=seats, tracks={label: Track() for label in plans}, notes=notes, warnings=warnings, totals=totals
    )
    return charter.model_copy(update={"model": describe_model(model)}), progress, public
