"""Converts a team's progress and server states from format 1."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tailorfed.core.tensors.record import Record
from tailorfed.engine.state import MethodState, RunState
from tailorfed.evaluate.outcome import CurvePoint
from tailorfed.experiment.settings.settings import Settings
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.status import team_curves
from tailorfed.network.coordinator.training.progress import ClientEntry, Job, MemberStates, Progress, Scoring, Snapshot
from tailorfed.network.coordinator.training.store import read_tensors, tensors_path, write_tensors

_ASYNCHRONOUS_FIELDS = {"server", "version", "waiting", "changes"}


def upgrade(home: Home, team: int, settings: Settings, tally_size: int, turns: Mapping[str, int]) -> None:
    """Converts the team's progress if it is of format 1. The old files stay until the database names the new ones.

    Args:
        home: The coordinator's home.
        team: The team's number.
        settings: The team's settings.
        tally_size: The length of a validation tally today. Format 1 had another for AUC.
        turns: Each method's turns in a synchronous or tiered round.
    """
    folder = home.team_folder(team)
    old = json.loads(home.execute("SELECT content FROM progress WHERE team = ?", team).fetchone()[0])
    if "format" not in old:
        tensors = {step: read_tensors(_old_path(folder, step)) for step in _steps_needed(old)}
        progress = _progress(old, tensors, team_curves(home, team), turns)
        latest = tensors.get(progress.step, {})
        keeps_tallies = all(held.tallies.shape[1] == tally_size for held in latest.values())
        if settings.protection.has_row_privacy:  # whose members no longer send any
            keeps_tallies = False
            _forget_best_rounds(progress)
        if latest and not keeps_tallies:
            _ask_for_scores_again(progress, settings)
            tensors[progress.step] = latest
        for step, held in tensors.items():
            converted = {label: _tensors(record, keeps_tallies) for label, record in held.items()}
            write_tensors(tensors_path(folder, step), converted)
        home.execute("REPLACE INTO progress VALUES (?, ?)", team, progress.model_dump_json())
    for path in folder.glob("states/*"):
        path.unlink()


def _old_path(folder: Path, step: int) -> Path:
    return folder / "states" / f"{step}.safetensors"


def _steps_needed(old: dict[str, Any]) -> Collection[int]:
    if old["stage"] == "prepare":
        return ()
    kept = [track["kept"] for track in old["tracks"].values() if track["kept"]]
    return {entry["step"] for entry in (old, *kept, *old["scoring"].values(), *old["jobs"].values())}


def _is_asynchronous(held: Record) -> bool:
    return vars(held.state).keys() == _ASYNCHRONOUS_FIELDS


def _tensors(held: Record, keeps_tallies: bool) -> Record:
    fields = {"server": held.state.server if _is_asynchronous(held) else held.state}
    if _is_asynchronous(held) and held.state.waiting:
        fields["buffer"] = held.state.changes
    if keeps_tallies:
        fields["tallies"] = held.tallies
    return Record(**fields)


def _progress(
    old: dict[str, Any],
    tensors: Mapping[int, Mapping[str, Record]],
    curves: Mapping[str, list[dict[str, Any]]],
    turns: Mapping[str, int],
) -> Progress:
    def version(label: str, step: int, otherwise: int) -> int:
        held = tensors[step][label]
        return int(held.state.version) if _is_asynchronous(held) else otherwise

    def snapshot(label: str, mark: dict[str, Any]) -> Snapshot:
        counted = version(label, mark["step"], mark["done"])
        return Snapshot(
            round=mark["round"], turn=mark["done"], version=counted, step=mark["step"], states=mark["states"]
        )

    progress = Progress(
        clients=list(map(_client, old["seats"])),
        run=RunState(round=old["round"]),
        rounds_asked=old.get("asked", 0),
        sampling_secret=old.get("lots"),
        key=old.get("key"),
        **{name: old[name] for name in ("stage", "step", "seconds", "notes", "warnings", "starts")},
    )
    for label, track in old["tracks"].items():
        held = tensors.get(old["step"], {}).get(label)
        progress.run.methods[label] = _method(old, track, held, curves.get(label, []), turns[label])
        best = snapshot(label, track["kept"]) if track["kept"] else None
        progress.methods[label] = MemberStates(latest=track["states"], best=best, errors=track["troubles"])
    for client, job in old["jobs"].items():
        versions = {label: version(label, job["step"], 0) for label in job["order"]["parts"]}
        progress.jobs[int(client)] = Job(instruction=job["order"], step=job["step"], versions=versions)
    if old["scoring"]:
        snapshots = {label: snapshot(label, mark) for label, mark in old["scoring"].items()}
        progress.scoring = Scoring(snapshots=snapshots, awaited=old["scorers"])
    return progress


def _client(seat: dict[str, Any]) -> ClientEntry:
    renamed = {"member": "row_id", "tenure": "member_id"}
    return ClientEntry(**{renamed.get(name, name): value for name, value in seat.items()})


def _method(
    old: dict[str, Any], track: dict[str, Any], held: Record | None, curve: list[dict[str, Any]], turns: int
) -> MethodState:
    method = MethodState(
        turn=old["starts"] or old["round"] * turns,
        bytes_up=track["bytes_up"],
        bytes_down=track["bytes_down"],
        error=track["error"],
        scored_round=curve[-1]["round"] if curve else 0,
        arrivals=old["arrivals"],
    )
    if kept := track["kept"]:
        point = next(point for point in reversed(curve) if point["round"] == kept["round"])
        method.best = CurvePoint(point["round"], point["val"], point["val_loss"], point["bytes"])
    if held is not None and _is_asynchronous(held):
        method.version = int(held.state.version)
        method.buffered = int(held.state.waiting)
    return method


def _ask_for_scores_again(progress: Progress, settings: Settings) -> None:
    """Gives up the open instructions to score, since their stored replies have tallies of the old form."""
    progress.scoring = None
    progress.jobs = {client: job for client, job in progress.jobs.items() if not job.is_scoring}
    round = progress.run.round
    is_scored = round % (settings.evaluation.eval_every or 1) == 0 or round == settings.training.rounds
    if progress.stage == "train" and (progress.starts or is_scored):
        progress.step += 1


def _forget_best_rounds(progress: Progress) -> None:
    """Makes the last round count in a team that still trains, since no later round could be scored as better."""
    if progress.stage != "train":
        return
    for label, method in progress.run.methods.items():
        method.best = None
        progress.methods[label].best = None
