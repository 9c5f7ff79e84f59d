"""What results.json, and a team's status, say of the protections that are on."""

from __future__ import annotations

from pydantic import Field

from tailorfed.evaluate.results.stored import StoredModel


class HiddenSums(StoredModel):
    """A secure sum, or encryption."""

    min_members: int
    threshold: float | None = None  # the share of a round's members that must stay
    open: dict[str, str] = Field(default_factory=dict)  # the methods whose updates are not hidden, each with the reason
    summaries: bool = False  # whether counts, summaries and scores are hidden too


class DifferentialPrivacy(StoredModel):
    level: str  # "client" or "row"
    epsilon: float
    delta: float
    clip: float | None = None
    rounds: int | None = None
    secret_sample: bool = False
    spent: float | None = None  # the most by one method
    spent_by_all: float | None = None
    noise: float | None = None


class RobustRule(StoredModel):
    rule: str
    trim: float | None = None
    max_update: float | None = None


class Protection(StoredModel):
    secure_sum: HiddenSums | None = None
    encrypt: HiddenSums | None = None
    privacy: DifferentialPrivacy | None = None
    aggregate: RobustRule | None = None
    outside: list[str] = Field(default_factory=list)  # what the protections do not cover
