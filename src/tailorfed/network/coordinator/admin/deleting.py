"""Deletes a team or one of its trainings from the coordinator. The audit log and the members' folders keep theirs."""

from __future__ import annotations

import shutil
from contextlib import AbstractContextManager

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records import trainings
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.inquiries import forget_inquiries, set_open_inquiry
from tailorfed.network.coordinator.records.member_facts import write_fact
from tailorfed.network.coordinator.records.teams import OVER, Team, team_by_id
from tailorfed.network.wording import describe_state


def delete_team(home: Home, team: Team, actor: str) -> None:
    """Deletes the team with its members, credentials, reports and weights. Its name is then free."""
    with _locked(home, team):
        with home.transaction():
            team = _at_rest(home, team)
            home.audit(actor, "deleted the team", team.id, team.name)
            trainings.clear_records(home, team)
            forget_inquiries(home, team.id)
            for fact in (trainings.ledger_fact(team.id), trainings.exact_survey_fact(team.id)):
                write_fact(home, fact, None)
            home.execute(
                "DELETE FROM facts WHERE name IN (SELECT 'attempt ' || id FROM members WHERE team = ?)", team.id
            )
            home.execute("DELETE FROM profiles WHERE member IN (SELECT id FROM members WHERE team = ?)", team.id)
            for table in ("members", "trainings", "past_trainings"):
                home.execute(f"DELETE FROM {table} WHERE team = ?", team.id)
            home.execute("DELETE FROM teams WHERE id = ?", team.id)
        shutil.rmtree(home.team_folder(team.id), ignore_errors=True)


def delete_training(home: Home, team: Team, number: int, actor: str) -> None:
    """Deletes a training's report, results and weights. Its number, its task and its privacy budget stay on record."""
    if number == team.training:
        with _locked(home, team):
            with home.transaction():
                team = _at_rest(home, team)
                _mark_deleted(home, team, number, actor)
            if number == team.training:
                trainings.clear_files(home, team.id)
    else:
        with home.transaction():
            _mark_deleted(home, team_by_id(home, team.id), number, actor)
    shutil.rmtree(home.team_folder(team.id) / "trainings" / str(number), ignore_errors=True)


def _mark_deleted(home: Home, team: Team, number: int, actor: str) -> None:
    training = trainings.training_numbered(home, team, number)
    if training.state == "deleted":
        raise InputError(f"Training {number} of {team.name} has been deleted already.")
    if team.task.warm_from == number and team.state not in OVER:
        raise InputError(f"Training {team.training} starts from training {number}. Delete it once that one is over.")
    summary = training.model_copy(update={"state": "deleted"}).model_dump_json()
    home.execute("REPLACE INTO past_trainings VALUES (?, ?, ?, NULL, NULL)", team.id, number, summary)
    if number == team.training:
        trainings.clear_records(home, team)
        home.execute("UPDATE trainings SET round = 0, glance = '{}' WHERE team = ?", team.id)
        home.execute("UPDATE teams SET state = 'stopped', error = NULL, revision = revision + 1 WHERE id = ?", team.id)
    home.audit(actor, f"deleted training {number}", team.id)


def _locked(home: Home, team: Team) -> AbstractContextManager[None]:
    _at_rest(home, team)
    set_open_inquiry(home, team.id, None)  # whose thread would hold the lock
    return trainings.team_lock(home, team.id)


def _at_rest(home: Home, team: Team) -> Team:
    """Returns the team as it is now, or raises `InputError` if it is at work."""
    team = team_by_id(home, team.id)
    if team.state not in (*OVER, "waiting"):
        raise InputError(f"{describe_state(team.name, team.state)}. First end it with `tailorfed team stop`.")
    return team
