"""A team's progress and its methods' states on disk. A step counts once the database says so, and not before."""

from __future__ import annotations

import json
import time
from typing import Any

from pydantic import ValidationError

from tailorfed.core.record import Record
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.progress import Progress
from tailorfed.network.payloads import Payload, open_payload
from tailorfed.store.files import damaged, delete_later, write_durably


class Ledger:
    def __init__(self, home: Home, team: int) -> None:
        self._home = home
        self._team = team
        self._folder = home.team_folder(team) / "states"
        self._folder.mkdir(exist_ok=True)
        try:
            stored = home.execute("SELECT content FROM progress WHERE team = ?", team).fetchone()[0]
            self.progress = Progress.model_validate_json(stored)
        except ValidationError as error:
            raise damaged(home.database, error.errors()[0]["msg"]) from None
        self._stored = {step for path in self._folder.glob("[0-9]*") if (step := int(path.stem)) <= self.progress.step}
        self._since = time.monotonic()
        # By method: `state`, and `tallies` with a row for each seat, as it last told them.
        self.held: dict[str, Record] = {} if self.progress.stage == "prepare" else self._read(self.progress.step)

    def held_at(self, step: int) -> dict[str, Record]:
        return self.held if step == self.progress.step else self._read(step)

    def _read(self, step: int) -> dict[str, Record]:
        path = self._folder / f"{step}.safetensors"
        try:
            return dict(vars(open_payload(path).tree()))
        except (ValueError, FileNotFoundError) as error:
            raise damaged(path, error) from None

    def commit(self, entry: dict[str, Any] | None = None) -> None:
        """`entry` tells what the step did: the curves' new `points`, and whose replies were `counted`."""
        home = self._home
        progress = self.progress
        now = time.monotonic()
        progress.step += 1
        progress.seconds = progress.seconds + now - self._since
        self._since = now
        write_durably(self._folder / f"{progress.step}.safetensors", Payload("{}", Record(**self.held)))
        with home.transaction():
            home.execute("REPLACE INTO progress VALUES (?, ?)", self._team, progress.model_dump_json())
            home.execute("UPDATE trainings SET round = ? WHERE team = ?", progress.round, self._team)
            if entry is not None:
                entry = {"round": progress.round, "time": time.time(), "points": {}, "counted": {}} | entry
                home.execute("INSERT INTO rounds VALUES (?, ?, ?)", self._team, progress.step, json.dumps(entry))
        marks = [*(track.kept for track in progress.tracks.values()), *progress.scoring.values()]
        needed = {progress.step, *(own.step for own in (*marks, *progress.jobs.values()) if own)}
        stale = self._stored - needed
        self._stored = needed
        delete_later(self._folder / f"{step}.safetensors" for step in stale)
