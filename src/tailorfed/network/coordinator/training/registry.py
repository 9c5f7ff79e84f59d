"""Who belongs to a team and who can be reached, as the team's thread sees it."""

from __future__ import annotations

import threading
from collections.abc import Callable

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import disagreement_of, introduction_of
from tailorfed.network.coordinator.records.members import Member, members_of
from tailorfed.network.coordinator.records.teams import Team, team_by_id
from tailorfed.network.coordinator.training.progress import ClientEntry, Progress
from tailorfed.network.transport.gathering import Interrupted
from tailorfed.network.transport.task_queue import TaskQueue


class MemberRegistry:
    """Follows the database, which other threads and processes change.

    Attributes:
        team: As it was last read.
        edges: The edges that have joined, by name.
        joined: The members and edges that have joined, by member id.
        ready: By member id, the entry of each member that has introduced itself.
        has_news: Whether the database has changed since `update_clients` was last called.
        meanwhile: Called at each `check`, and so also while a round waits for members.
    """

    def __init__(self, home: Home, team: Team, task_queue: TaskQueue, closing: threading.Event) -> None:
        self._home = home
        self._task_queue = task_queue
        self._closing = closing
        self.stops_on_request = True
        self.meanwhile: Callable[[], None] = lambda: None
        self._read(team.id)

    def _read(self, team: int) -> None:
        home = self._home
        self.team = team_by_id(home, team)
        joined = {
            member.member_id: member
            for member in members_of(home, team)
            if member.state == "joined" and member.member_id and not disagreement_of(home, member)
        }
        self.edges = {member.name: member for member in joined.values() if member.role == "edge"}
        self.joined = {id: member for id, member in joined.items() if member.edge is None or member.edge in self.edges}
        entries = {id: _entry(home, id, member) for id, member in self.joined.items() if member.role == "member"}
        self.ready = {id: entry for id, entry in entries.items() if entry is not None}
        self.has_news = True

    def check(self) -> None:
        """Catches up on changes, and raises `Interrupted` if the team or the coordinator is stopping."""
        (revision,) = self._home.execute("SELECT revision FROM teams WHERE id = ?", self.team.id).fetchone()
        if revision != self.team.revision:
            self._read(self.team.id)
        if self._closing.is_set() or (self.stops_on_request and self.team.state == "stopping"):
            raise Interrupted
        self.meanwhile()

    def belongs(self, member_id: str) -> bool:
        return member_id in self.joined

    def is_away(self, member_id: str) -> bool:
        return self._task_queue.silence(member_id) > self.team.task.patience

    def is_present(self, member_id: str) -> bool:
        return self.belongs(member_id) and not self.is_away(member_id)

    def update_clients(self, progress: Progress) -> bool:
        """Brings the progress's clients up to date. Returns whether a member has come that has no state yet."""
        self.has_news = False
        index_of = {entry.row_id: client for client, entry in enumerate(progress.clients)}
        has_newcomer = False
        for member_id, fresh in self.ready.items():
            client = index_of.get(fresh.row_id)
            if client is None:
                progress.clients.append(fresh.model_copy())
                has_newcomer = True
            elif progress.clients[client].member_id != member_id:  # it has started afresh, in a new folder
                progress.clients[client] = fresh.model_copy()
                has_newcomer = True
                for method in progress.methods.values():
                    method.latest.pop(client, None)
                    method.errors.pop(client, None)
        for entry in progress.clients:
            entry.belongs = self.belongs(entry.member_id)
            entry.is_away = self.is_away(entry.member_id)
            entry.fewest_members = self.ready.get(entry.member_id, entry).fewest_members
            if entry.belongs:
                entry.edge = self.joined[entry.member_id].edge
        return has_newcomer


def _entry(home: Home, member_id: str, member: Member) -> ClientEntry | None:
    """Returns None for a member that has not introduced itself yet."""
    introduction = introduction_of(home, member)
    if introduction is None:
        return None
    rows = int(introduction.trains) if introduction.train_rows is None else introduction.train_rows
    return ClientEntry(
        row_id=member.row_id,
        name=member.name,
        member_id=member_id,
        sizes=(rows, 1, 1),
        fewest_members=introduction.fewest_members,
        edge=member.edge,
    )
