"""Gives each team a task queue, and a thread while it has work. A team that breaks stops no other."""

from __future__ import annotations

import json
import logging
import sqlite3
import threading
import time
from contextlib import suppress

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.inquiries import Asked, can_begin, inquiring_teams
from tailorfed.network.coordinator.records.joining import agreed_settings_of
from tailorfed.network.coordinator.records.member_facts import write_fact
from tailorfed.network.coordinator.records.teams import move, team_by_id, teams_with_news
from tailorfed.network.coordinator.records.trainings import team_lock
from tailorfed.network.logs import event
from tailorfed.network.transport.task_queue import TaskQueue

_AT_WORK = ("running", "finishing", "stopping")
_LOOK_SECONDS = 0.1
_NOTE_SECONDS = 1.0
_RETRY_SECONDS = 5.0
_PRESENT_SECONDS = 30.0  # since a member was last heard
_log = logging.getLogger("tailorfed")


class Supervisor:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self.closing = threading.Event()
        self._queues: dict[int, TaskQueue] = {}
        self._threads: dict[int, threading.Thread] = {}
        self._revisions: dict[int, int] = {}
        self._wanted: set[int] = set()
        self._noted: dict[str, float] = {}
        self._waiting: dict[int, list[str]] = {}
        self._hold_ups: dict[int, str | None] = {}
        self._logged = home.execute("SELECT coalesce(max(id), 0) FROM audit").fetchone()[0]

    def task_queue(self, team: int) -> TaskQueue:
        with self._lock:
            if team not in self._queues:
                self._queues[team] = TaskQueue(self._home.team_folder(team) / "inbox")
            return self._queues[team]

    def want(self, team: int) -> None:
        """Starts the thread of a team that is over, because a member has come for its models."""
        self._wanted.add(team)

    def close(self) -> None:
        self.closing.set()
        for task_queue in list(self._queues.values()):
            task_queue.wake()

    def run(self) -> None:
        """Watches the teams until `close` is called."""
        noted = 0.0
        while not self.closing.is_set():
            try:
                self._look()
                if time.monotonic() - noted >= _NOTE_SECONDS:
                    noted = time.monotonic()
                    self._note_presence()
                    self._log_audit()
                    self._wanted |= teams_with_news(self._home) | self._due_inquiries().keys()
            except (sqlite3.Error, OSError) as error:
                _log.error("The coordinator's home cannot be used (%s). Is the disk full?", error)
                self.closing.wait(_RETRY_SECONDS)
            self.closing.wait(_LOOK_SECONDS)
        for thread in self._threads.values():
            thread.join(_RETRY_SECONDS)

    def _look(self) -> None:
        for team, state, revision in self._home.execute("SELECT id, state, revision FROM teams").fetchall():
            if self._revisions.get(team) != revision and team in self._queues:
                self._queues[team].wake()
            self._revisions[team] = revision
            is_running = team in self._threads and self._threads[team].is_alive()
            if (state in _AT_WORK or team in self._wanted) and not is_running:
                self._threads[team] = threading.Thread(target=self._drive, args=(team,), daemon=True)
                self._threads[team].start()
            self._wanted.discard(team)

    def _drive(self, team: int) -> None:
        home = self._home
        try:
            from tailorfed.core.tensors.paging import paging_to
            from tailorfed.network.coordinator.driver import drive

            with team_lock(home, team), paging_to(home.path), suppress(NotFoundError):
                record = team_by_id(home, team)  # it may have been retrained or deleted meanwhile
                if asked := self._due_inquiries().get(team):
                    from tailorfed.network.coordinator.inquiry import inquire

                    inquire(home, record, asked, self._present(team), self.task_queue(team), self.closing)
                elif record.state in _AT_WORK or agreed_settings_of(home, team):
                    drive(home, record, self.task_queue(team), self.closing)
        except Exception as error:
            is_plain = isinstance(error, InputError | OSError | sqlite3.Error | MemoryError)
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            _log.error("Team %d cannot go on: %r", team, reason, exc_info=not is_plain)
            with suppress(sqlite3.Error):
                if not move(home, team, ["running"], "paused", "coordinator", reason):
                    home.execute("UPDATE teams SET error = ? WHERE id = ?", reason, team)
                    self.closing.wait(_RETRY_SECONDS)
        finally:
            self.task_queue(team).withdraw()

    def _log_audit(self) -> None:
        """Logs the audit log's new entries, which commands in other processes write too."""
        (latest,) = self._home.execute("SELECT coalesce(max(id), 0) FROM audit").fetchone()
        for entry in reversed(self._home.audit_log(before=latest + 1, most=max(latest - self._logged, 0))):
            fields = {name: entry[name] for name in ("id", "actor", "action", "team", "detail")}
            event("audit", f"{entry['actor']} {entry['action']}", **fields)
        self._logged = latest

    def _due_inquiries(self) -> dict[int, Asked]:
        """Returns the open inquiries whose members are there, by team."""
        inquiring = inquiring_teams(self._home)
        return {
            team.id: asked for team, asked in inquiring if can_begin(self._home, team, asked, self._present(team.id))
        }

    def _present(self, team: int) -> set[str]:
        silences = self.task_queue(team).silences()
        return {member_id for member_id, silence in silences.items() if silence < _PRESENT_SECONDS}

    def _note_presence(self) -> None:
        """Stores who was heard and who is awaited, for `team status`, which is another process."""
        home = self._home
        now = time.time()
        queues = list(self._queues.items())
        home.pulse.touch()
        seen = {
            member_id: now - silence for _, task_queue in queues for member_id, silence in task_queue.silences().items()
        }
        seen = {
            member_id: when for member_id, when in seen.items() if when - self._noted.get(member_id, 0) > _NOTE_SECONDS
        }
        awaited = {team: task_queue.awaited() for team, task_queue in queues}
        waiting = {team: member_ids for team, member_ids in awaited.items() if member_ids != self._waiting.get(team)}
        if seen or waiting:
            with home.transaction():
                for member_id, when in seen.items():
                    home.execute("UPDATE members SET seen = ? WHERE tenure = ?", when, member_id)
                for team, member_ids in waiting.items():
                    home.execute("UPDATE trainings SET waiting = ? WHERE team = ?", json.dumps(member_ids), team)
            self._noted |= seen
            self._waiting |= waiting
        for team, task_queue in queues:
            if team not in self._hold_ups or self._hold_ups[team] != task_queue.hold_up:
                self._hold_ups[team] = reason = task_queue.hold_up
                if write_fact(home, f"hold-up {team}", reason) and reason:
                    event("waiting", reason, team=team_by_id(home, team).name)
