"""A team's trainings. The latest has the team's tables and folder, and each earlier one a row and a subfolder."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import BaseModel

from tailorfed.network.budgets import Spending, describe_ledger
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.member_facts import read_fact, write_fact
from tailorfed.network.coordinator.records.teams import Team
from tailorfed.network.protocol import AgreedSettings
from tailorfed.network.task import TeamTask
from tailorfed.store.files import exclusive, sync_folder

_KEPT = ("results.json", "report.html", "collaboration.safetensors", "servers")
_PASSING = ("states", "public.safetensors", "restored")
_LOCK_SECONDS = 30.0


class Training(BaseModel):
    """What is known of a training without its files."""

    number: int
    state: str  # the team's, or "deleted"
    defined: float
    task: TeamTask
    request: str | None = None
    members: list[str] = []  # that took part
    rounds: int = 0  # that are complete

    @property
    def has_models(self) -> bool:
        return self.rounds > 0 and self.state in ("finished", "stopped")


def team_lock(home: Home, team: int) -> AbstractContextManager[None]:
    """Keeps a team's thread and a change of its training apart."""
    refusal = "The coordinator is still giving members their models. Try again in a moment."
    return exclusive(home.path / "teams" / f".{team}.lock", refusal, _LOCK_SECONDS)


def past_trainings(home: Home, team: int) -> list[Training]:
    """Returns the trainings that have been put away, oldest first."""
    rows = home.execute("SELECT summary FROM past_trainings WHERE team = ? ORDER BY number", team).fetchall()
    return [Training.model_validate_json(summary) for (summary,) in rows]


def all_trainings(home: Home, team: Team) -> list[Training]:
    """Returns the team's trainings, oldest first."""
    past = past_trainings(home, team.id)
    if past and past[-1].number == team.training:  # which was deleted
        return past
    progress = home.execute("SELECT content FROM progress WHERE team = ?", team.id).fetchone()
    stored = {} if progress is None else json.loads(progress[0])
    latest = Training(
        number=team.training,
        state=team.state,
        defined=team.defined or team.created,
        task=team.task,
        request=team.request,
        members=[client["name"] for client in stored.get("clients", stored.get("seats", []))],  # as format 1 says
        rounds=home.execute("SELECT round FROM trainings WHERE team = ?", team.id).fetchone()[0],
    )
    return [*past, latest]


def training_numbered(home: Home, team: Team, number: int) -> Training:
    found = [training for training in all_trainings(home, team) if training.number == number]
    if not found:
        raise NotFoundError(f"{team.name} has no training {number}. Its latest is {team.training}.")
    return found[0]


def training_folder(home: Home, team: Team, number: int) -> Path:
    """Returns the folder with a training's report, results and server states."""
    folder = home.team_folder(team.id)
    return folder if number == team.training else folder / "trainings" / str(number)


def past_settings(home: Home, team: int, number: int) -> AgreedSettings | None:
    """Returns the agreed settings of an earlier training, unless it never started or was deleted."""
    row = home.execute("SELECT charter FROM past_trainings WHERE team = ? AND number = ?", team, number).fetchone()
    return None if row is None or row[0] is None else AgreedSettings.model_validate_json(row[0])


def uncollected(home: Home, team: Team) -> list[str]:
    """Returns the members that have not collected their models of the latest training."""
    query = """
        SELECT name FROM members JOIN scores USING (tenure)
        WHERE team = ? AND state = 'joined' AND content IS NULL ORDER BY name
    """
    return [name for (name,) in home.execute(query, team.id).fetchall()]


def keep_files(home: Home, team: Team) -> None:
    """Copies the latest training's files to the folder that it will have as an earlier one."""
    folder = home.team_folder(team.id)
    kept = folder / "trainings" / str(team.training)
    shutil.rmtree(kept, ignore_errors=True)  # left by an attempt that did not finish
    kept.mkdir(parents=True)
    for name in _KEPT:
        if (folder / name).is_dir():
            shutil.copytree(folder / name, kept / name, copy_function=_copy_durably)
            sync_folder(kept / name)
        elif (folder / name).exists():
            _copy_durably(folder / name, kept / name)
    for parent in (kept, kept.parent, folder):
        sync_folder(parent)


def _copy_durably(source: str | Path, target: str | Path) -> None:
    try:
        shutil.copyfile(source, target)
    except FileNotFoundError:  # a state that nothing needs, and that was deleted in the background
        return
    with Path(target).open("ab") as copy:
        os.fsync(copy.fileno())


def put_away(home: Home, team: Team) -> None:
    """Moves the latest training's records among the earlier ones. Call it inside a transaction."""
    statement = """
        INSERT OR IGNORE INTO past_trainings VALUES (
            ?1, ?2, ?3, (SELECT content FROM charters WHERE team = ?1), (SELECT content FROM progress WHERE team = ?1)
        )
    """
    home.execute(statement, team.id, team.training, all_trainings(home, team)[-1].model_dump_json())


def clear_records(home: Home, team: Team) -> None:
    """Deletes the latest training's records, so that every member must accept again. Call it inside a transaction."""
    _charge(home, team)
    for table in ("charters", "progress", "rounds"):
        home.execute(f"DELETE FROM {table} WHERE team = ?", team.id)
    home.execute("DELETE FROM scores WHERE tenure IN (SELECT tenure FROM members WHERE team = ?)", team.id)
    statement = """
        DELETE FROM facts WHERE name LIKE 'noisy total ' || ?1 || ' %'
            OR name IN (SELECT 'introduction ' || tenure FROM members WHERE team = ?1)
            OR name IN (SELECT 'disagreement ' || id FROM members WHERE team = ?1)
    """
    home.execute(statement, team.id)
    if cut_short := read_fact(home, f"surveyed {team.id}"):
        write_fact(home, exact_survey_fact(team.id), json.dumps(json.loads(cut_short)["members"]))
        write_fact(home, f"surveyed {team.id}", None)
    home.execute("UPDATE members SET state = 'pending' WHERE team = ? AND state = 'joined'", team.id)
    home.execute("UPDATE members SET train_rows = NULL WHERE team = ?", team.id)


def clear_files(home: Home, team: int) -> None:
    """Deletes the files of a training whose records are gone."""
    folder = home.team_folder(team)
    replies = folder.glob("inbox/[!.]*")
    for path in (*(folder / name for name in (*_KEPT, *_PASSING)), *replies):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def exact_survey_fact(team: int) -> str:
    """Returns the name of the fact that lists the members of the last exact survey in an earlier training."""
    return f"exactly surveyed {team}"


def ledger_fact(team: int) -> str:
    return f"privacy ledger {team}"


def team_ledger(home: Home, team: Team) -> list[Spending]:
    """Returns what each task has cost that members have answered to. Deleting a training does not change it."""
    ledger = _closed_ledger(home, team)
    query = (
        "SELECT 1 FROM charters WHERE team = ?1 UNION SELECT 1 FROM facts WHERE name LIKE 'noisy total ' || ?1 || ' %'"
    )
    has_begun = home.execute(query, team.id).fetchall()
    return [*ledger, Spending.of(team.training, team.task)] if has_begun else ledger


def earlier_budgets_note(home: Home, team: Team) -> list[str]:
    """Returns a note for the report of a later training, whose own budget is only a part of the whole."""
    earlier = _closed_ledger(home, team)
    sentence = describe_ledger([*earlier, Spending.of(team.training, team.task)])
    return [sentence] if earlier and sentence else []


def _closed_ledger(home: Home, team: Team) -> list[Spending]:
    return [Spending.model_validate(entry) for entry in json.loads(read_fact(home, ledger_fact(team.id)) or "[]")]


def _charge(home: Home, team: Team) -> None:
    write_fact(home, ledger_fact(team.id), json.dumps([spending.model_dump() for spending in team_ledger(home, team)]))
