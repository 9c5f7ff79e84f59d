"""How far a team's training has come. It is a stored format, committed whole at every step."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel

from tailorfed.network.protocol import FEWEST_MEMBERS, Instruction, spelled


class _Stored(BaseModel):
    model_config = spelled(member_id="tenure", instruction="order")


class ClientEntry(_Stored):
    """A member's place among the methods' clients. Seats are added, and never removed or reordered."""

    member: int
    name: str
    member_id: str
    sizes: tuple[int, int, int]  # training, validation and test rows; 1 where the number is not known
    fewest_members: int = FEWEST_MEMBERS  # that it insists on in a secure sum
    edge: str | None = None
    belongs: bool = True
    is_away: bool = False
    has_key: bool = False  # the team's, under encryption


class Mark(_Stored):
    """A method's state at one moment, on the server and on the members."""

    round: int
    done: int  # rounds as the method counts them
    step: int  # whose file holds the server's state
    states: dict[int, str]  # by seat: the order that left the member's state
    merit: tuple[float, float] | None = None


class Track(_Stored):
    """One method."""

    states: dict[int, str] = {}
    kept: Mark | None = None  # the best round so far
    error: str | None = None
    troubles: dict[int, str] = {}  # by seat: why the method once failed there
    bytes_up: int = 0
    bytes_down: int = 0
    # Where only totals of scores are known: the last merit, and what is added to those of each set of members.
    last_merit: tuple[float, float] | None = None
    offsets: dict[str, tuple[float, float]] = {}


class Job(_Stored):
    """An asynchronous order that is out."""

    instruction: Instruction
    step: int  # whose file holds the states that its messages came from


class Totals(_Stored):
    """Of the members that the team began with. Each triple is of training, validation and test rows."""

    rows: tuple[int, int, int]
    people: tuple[int, int, int]
    class_rows: list[int] | None = None  # of training
    split: dict[str, Any] = {}


class FinalScores(_Stored):
    total: list[float] | None  # None if too few members or people were left for one
    labels: list[str]
    seats: list[int]  # whose scores are in it
    is_noisy: bool = False  # under row-level privacy, where it has only the tallies of shared models


class Progress(_Stored):
    stage: Literal["prepare", "train", "finish"] = "prepare"
    step: int = 0  # counts commits. It names the orders that are out, which a restart gives again as they were
    round: int = 0
    asked: int = 0  # rounds that members were asked to train, those that were played again or cut short included
    seconds: float = 0.0
    notes: list[str] = []
    warnings: list[str] = []
    seats: list[ClientEntry] = []
    tracks: dict[str, Track] = {}
    key: str | None = None  # the fingerprint of the team's key, once a member has made it
    lots: str | None = None  # the secret from which a private sample is drawn
    totals: Totals | None = None  # format 1 has each seat's sizes instead
    final: FinalScores | None = None
    # On the asynchronous schedule:
    jobs: dict[int, Job] = {}  # by seat
    starts: int = 0
    arrivals: int = 0  # in the open round
    is_due: bool = False  # the round that has just ended is to be scored
    scoring: dict[str, Mark] = {}  # the round that members are scoring, by method
    scorers: list[int] = []  # the seats that have yet to
    score_keys: dict[int, str] = {}  # of those that have, where scores are hidden
    unscored: dict[str, list[int]] = {}  # by method: those among them that have no score for it

    def end_scoring(self) -> None:
        self.scoring = {}
        self.scorers = []
        self.score_keys = {}
        self.unscored = {}
