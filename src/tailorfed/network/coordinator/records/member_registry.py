"""Who belongs to a training team and who is there, as the team's thread sees it."""

from __future__ import annotations

import threading

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import disagreement_of, introduction_of
from tailorfed.network.coordinator.records.members import Member, members_of
from tailorfed.network.coordinator.records.progress import ClientEntry, Progress
from tailorfed.network.coordinator.records.teams import Team, team_by_id
from tailorfed.network.transport.gathering import Interrupted
from tailorfed.network.transport.task_queue import TaskQueue


def entry_for(home: Home, member: Member) -> ClientEntry | None:
    """None for a member that has not introduced itself yet."""
    told = introduction_of(home, member)
    if told is None:
        return None
    rows = int(told.trains) if told.train_rows is None else told.train_rows
    return ClientEntry(
        member=member.row_id,
        name=member.name,
        member_id=member.member_id or "",
        sizes=(rows, 1, 1),
        fewest_members=told.fewest_members,
        edge=member.edge,
    )


class MemberRegistry:
    def __init__(self, home: Home, team: Team, task_queue: TaskQueue, closing: threading.Event) -> None:
        self._home = home
        self._task_queue = task_queue
        self._closing = closing
        self.stops_on_request = True
        self._read(team.id)

    def _read(self, team: int) -> None:
        self.team = team_by_id(self._home, team)
        joined = [member for member in members_of(self._home, team) if member.state == "joined" and member.member_id]
        joined = [member for member in joined if not disagreement_of(self._home, member)]  # nobody waits for those
        self.edges = {member.name: member for member in joined if member.role == "edge"}
        self.joined = {m.member_id or "": m for m in joined if m.edge is None or m.edge in self.edges}
        members = {member_id: member for member_id, member in self.joined.items() if member.role == "member"}
        # By tenure: the seat that each member would get now.
        self.ready = {member_id: seat for member_id, own in members.items() if (seat := entry_for(self._home, own))}

    def check(self) -> None:
        if (
            self._home.execute("SELECT revision FROM teams WHERE id = ?", self.team.id).fetchone()[0]
            != self.team.revision
        ):
            self._read(self.team.id)
        if self._closing.is_set() or (self.stops_on_request and self.team.state == "stopping"):
            raise Interrupted

    def belongs(self, member_id: str) -> bool:
        return member_id in self.joined

    def is_away(self, member_id: str) -> bool:
        return self._task_queue.silence(member_id) > self.team.task.patience

    def call(self, progress: Progress) -> bool:
        """Brings the seats up to date. Returns whether somebody has come who has no state yet."""
        number_of = {seat.member: number for number, seat in enumerate(progress.seats)}
        has_newcomer = False
        for member_id, fresh in self.ready.items():
            number = number_of.get(fresh.member, len(progress.seats))
            if fresh.member not in number_of or progress.seats[number].member_id != member_id:
                progress.seats[number : number + 1] = [fresh.model_copy()]
                has_newcomer = True
                for track in progress.tracks.values():
                    track.states.pop(number, None)
                    track.troubles.pop(number, None)
        for seat in progress.seats:
            seat.belongs = self.belongs(seat.member_id)
            seat.is_away = self.is_away(seat.member_id)
            seat.fewest_members = self.ready.get(seat.member_id, seat).fewest_members
            seat.edge = self.joined[seat.member_id].edge if seat.belongs else seat.edge
        return has_newcomer
