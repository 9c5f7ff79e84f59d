"""What the admin API takes and gives, for its OpenAPI description. Keys are added, and never renamed."""

from __future__ import annotations

import tomllib
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tailorfed.network.coordinator.records.accounts import Role
from tailorfed.network.coordinator.records.members import DEFAULT_HOURS
from tailorfed.network.coordinator.records.teams import State
from tailorfed.network.task import TeamRequest


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")  # what `team status --json` gains shows here at once


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and how to mend it")


REFUSED: dict[int | str, dict[str, Any]] = {"4XX": {"model": Refusal, "description": "Refused, with the reason"}}


class NewTeam(TeamRequest):
    """A request for a new team. Its `dictionary` may also be the text of the TOML file."""

    @field_validator("dictionary", mode="before")
    @classmethod
    def _from_toml(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        from tailorfed.data.site_checks.dictionary import parse_dictionary

        return parse_dictionary(tomllib.loads(given)).model_dump(mode="json", exclude_defaults=True)


class TaskChanges(NewTeam):
    """What differs from the team's latest task. In `data`, `training` and `set`, entries change one by one."""

    name: str = ""
    unset: list[str] = Field([], description="Options of the latest task to leave out, such as dp_epsilon")
    warm: bool | None = Field(None, description="Start from the last models. By default only a correction keeps that")


class InquiryRequest(_Strict):
    now: bool = Field(False, description="Begin with the members that are there")


class TeamSummary(BaseModel):
    id: int
    name: str
    training: int
    state: State
    created: float = Field(description="Seconds since 1970, as all times are")
    round: int
    rounds: int | None
    methods: list[str]
    joined: int
    online: int


class MemberStatus(_Open):
    id: int
    name: str
    state: Literal["invited", "expired", "joined", "pending", "left", "revoked"]
    joined: bool
    online: bool
    awaited: bool = Field(description="The open round still lacks its reply")
    seen: float | None
    invitation_expires: float | None
    edge: str | None
    n_train: int | None = Field(description="Null where the task hides it")
    disagrees: list[str] = Field(description="The columns for which it was refused")
    val: dict[str, Any] = Field(description="Its latest validation score by method, unless the task hides it")
    test: dict[str, Any] = Field(description="At the end, by method: test, gain, interval and verdict")
    chosen: str | None = Field(description="The method that did best on its validation rows, if it tells")
    collected: bool | None = Field(description="Whether it has its models. Null until the end, or if it did not train")
    attempt: dict[str, Any] | None = Field(description="The `time` and any `refusal` of a join that did not happen")


class TeamStatus(_Open):
    id: int
    name: str
    training: int = Field(description="The number of the latest, which all that follows describes")
    state: State
    error: str | None
    created: float
    round: int
    rounds: int | None
    metric: str | None
    best_method: str | None
    failed_methods: dict[str, Any]
    notes: list[str]
    warnings: list[str]
    protections: list[dict[str, str]] = Field(description="The name and the meaning of each that is on")
    hold_up: str | None = Field(description="Why the team waits, and the ways out")
    has_report: bool
    task: dict[str, Any]
    members: list[MemberStatus]
    edges: list[MemberStatus]


class Started(BaseModel):
    notes: list[str] = Field(description="What the initiator should know about the members' data")


class InvitationRequest(_Strict):
    name: str
    hours: float = Field(DEFAULT_HOURS, description="Until it expires")
    role: Literal["member", "edge"] = "member"
    edge: str | None = Field(None, description="The name of the edge that the member connects to")


class NewInvitation(BaseModel):
    member: int
    name: str
    expires: float | None
    url: str = Field(description="Where the invitation leads")
    invitation: str = Field(description="Given only here: the coordinator keeps just its hash")


class AuditEntry(BaseModel):
    id: int
    time: float
    actor: str
    action: str
    team: str | None
    detail: str
    seal: str | None = Field(description="A hash of this entry and of all before it")


class Token(BaseModel):
    label: str
    created: float
    expires: float | None


class AccountStatus(BaseModel):
    name: str
    role: Role
    created: float
    tokens: list[Token]


class NewRole(_Strict):
    role: Role


class NewAccount(NewRole):
    name: str


class NewPassword(BaseModel):
    name: str
    password: str = Field(description="Given only here: the coordinator keeps just its hash")


class PasswordChange(_Strict):
    present: str
    new: str


class TokenRequest(_Strict):
    label: str
    days: float | None = None
