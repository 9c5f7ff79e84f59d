"""Starting a team: its members' columns become one schema, and every method is planned once, to refuse early."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
import torch

from tailorfed.core.context import Problem
from tailorfed.core.record import Record
from tailorfed.data.public import read_public
from tailorfed.data.sites import agree
from tailorfed.errors import InputError
from tailorfed.experiment.protection_results import budget_warnings
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.joining import profile_of
from tailorfed.network.coordinator.members import members_of
from tailorfed.network.coordinator.progress import Progress, Track
from tailorfed.network.coordinator.roll import seat_for
from tailorfed.network.coordinator.teams import Team, move, team_by_id
from tailorfed.network.parcels import Parcel
from tailorfed.network.protocol import Charter
from tailorfed.network.task_code import describe_model, make_plans, settled_settings, task_methods, task_model
from tailorfed.store.files import write_atomically


def found(home: Home, team: Team, actor: str) -> list[str]:
    """Returns notes and warnings on the data."""
    while (team := team_by_id(home, team.id)).state == "waiting":
        charter, progress, public = _draft(home, team)
        with home.transaction():
            if team_by_id(home, team.id).revision == team.revision:  # or someone came or went meanwhile
                if public is not None:
                    write_atomically(home.team_folder(team.id) / "public.safetensors", public)
                home.execute("INSERT INTO charters VALUES (?, ?)", team.id, charter.model_dump_json())
                home.execute("INSERT INTO progress VALUES (?, ?)", team.id, progress.model_dump_json())
                move(home, team.id, ["waiting"], "running", actor)
                return [*progress.notes, *(f"Warning: {warning}" for warning in progress.warnings)]
    return []


def _draft(home: Home, team: Team) -> tuple[Charter, Progress, Parcel | None]:
    task = team.task
    joined = [member for member in members_of(home, team.id) if member.state == "joined" and member.role == "member"]
    if not joined:
        raise InputError(f"Nobody has joined {team.name} yet. Invite members, and start once they have joined.")
    agreement = agree({member.name: profile_of(home, member) for member in joined}, task.data_options())
    schema, seats = agreement.schema, [seat_for(home, member) for member in joined]
    rows = read_public(next((home.team_folder(team.id) / "public").iterdir()), schema) if task.public else None
    problem = Problem.of(
        schema.task,
        schema.outputs,
        np.array([seat.sizes[0] for seat in seats]),
        rows,
        schema.is_in_order(task.data_options().time),
    )
    charter = Charter(agreed_schema=schema.model_dump(mode="json"), problem=asdict(problem), settled={}, model={})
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
    progress = Progress(seats=seats, tracks={label: Track() for label in plans}, notes=notes, warnings=warnings)
    return charter.model_copy(update={"model": describe_model(model)}), progress, public
