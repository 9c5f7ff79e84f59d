"""Who belongs to a training team and who is there, as the team's thread sees it."""

from __future__ import annotations

import json
import threading
from typing import Any

from tailorfed.errors import InputError
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.members import Member, members_of
from tailorfed.network.coordinator.progress import Progress, Seat
from tailorfed.network.coordinator.teams import Team, team_by_id
from tailorfed.network.hub.desk import Desk
from tailorfed.network.hub.gathering import Interrupted
from tailorfed.network.protocol import Introduction, parse_message


def store_introduction(home: Home, member: Member, content: dict[str, Any] | None) -> None:
    """Keeps what a member has told of itself on accepting."""
    try:
        told = parse_message(Introduction, content)
    except ValueError as error:
        raise InputError(f"The member's introduction is refused: {error}.") from None
    home.execute("REPLACE INTO profiles VALUES (?, ?)", member.id, told.model_dump_json())
    home.execute("UPDATE members SET train_rows = ? WHERE id = ?", told.train_rows, member.id)


def seat_for(home: Home, member: Member) -> Seat:
    stored = json.loads(home.execute("SELECT content FROM profiles WHERE member = ?", member.id).fetchone()[0])
    seat = Seat(member=member.id, name=member.name, tenure=member.tenure or "", sizes=(0, 1, 1), edge=member.edge)
    if "n_train" in stored:  # format 1 has a whole description of the member's file
        seat.sizes = (stored["n_train"], stored["n_val"], stored["n_test"])
        return seat
    told = Introduction.model_validate(stored)
    seat.sizes = (int(told.trains) if told.train_rows is None else told.train_rows, 1, 1)
    seat.fewest_members = told.fewest_members
    return seat


class Roll:
    def __init__(self, home: Home, team: Team, desk: Desk, closing: threading.Event) -> None:
        self._home, self._desk, self._closing = home, desk, closing
        self.heeds_stop = True
        self._read(team.id)

    def _read(self, team: int) -> None:
        self.team = team_by_id(self._home, team)
        joined = [member for member in members_of(self._home, team) if member.state == "joined" and member.tenure]
        self.edges = {member.name: member for member in joined if member.role == "edge"}
        self.joined = {m.tenure or "": m for m in joined if m.edge is None or m.edge in self.edges}

    def check(self) -> None:
        if (
            self._home.execute("SELECT revision FROM teams WHERE id = ?", self.team.id).fetchone()[0]
            != self.team.revision
        ):
            self._read(self.team.id)
        if self._closing.is_set() or (self.heeds_stop and self.team.state == "stopping"):
            raise Interrupted

    def belongs(self, tenure: str) -> bool:
        return tenure in self.joined

    def is_away(self, tenure: str) -> bool:
        return self._desk.silence(tenure) > self.team.task.patience

    def call(self, progress: Progress) -> bool:
        """Brings the seats up to date. Returns whether somebody has come who has no state yet."""
        number_of, has_newcomer = {seat.member: number for number, seat in enumerate(progress.seats)}, False
        for tenure, member in self.joined.items():
            number = number_of.get(member.id, len(progress.seats))
            if member.role == "member" and (member.id not in number_of or progress.seats[number].tenure != tenure):
                progress.seats[number : number + 1] = [seat_for(self._home, member)]
                has_newcomer = True
                for track in progress.tracks.values():
                    track.states.pop(number, None)
                    track.troubles.pop(number, None)
        for seat in progress.seats:
            seat.belongs, seat.is_away = self.belongs(seat.tenure), self.is_away(seat.tenure)
            seat.edge = self.joined[seat.tenure].edge if seat.belongs else seat.edge
        return has_newcomer
