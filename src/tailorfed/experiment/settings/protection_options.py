"""The options that protect members from the coordinator, from each other and from bad members."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_DELTA = 1e-5
DEFAULT_MIN_MEMBERS = 3
DEFAULT_TRIM = 0.2


class ProtectionOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    secure_sum: bool = Field(
        False, description="Mask every method's updates, so that only their sum is seen; teams do so wherever they can"
    )
    encrypt: bool = Field(False, description="Encrypt the updates, so that the coordinator sees no weights at all")
    min_members: int | None = Field(
        None, ge=2, le=10**6, description="The fewest updates in a hidden sum (3; 2 in a default team)"
    )
    threshold: float | None = Field(
        None, gt=0.5, le=1, description="The share of a secure sum's members that must stay; by default over half"
    )
    dp_epsilon: float | None = Field(
        None, ge=0.01, le=1000, description="The budget of differential privacy; smaller is more private"
    )
    dp_delta: float | None = Field(None, ge=1e-12, le=0.1, description="The chance that it may fail (0.00001)")
    dp_level: Literal["client", "row"] | None = Field(
        None, description="What it hides: a whole client (the default), or each row, which suits a few large sites"
    )
    dp_clip: float | None = Field(
        None, ge=1e-9, le=1000, description="The longest update, or gradient of a row; by default it follows the budget"
    )
    dp_rounds: int | None = Field(
        None, ge=1, le=10**7, description="Rounds that the budget must last, to leave some for later; by default all"
    )
    aggregate: Literal["mean", "clipped-mean", "median", "trimmed-mean"] | None = Field(
        None, description="Against bad members: clipped-mean, median or trimmed-mean in place of the mean"
    )
    trim: float | None = Field(None, gt=0, lt=0.5, description="The share that a trimmed mean cuts at each end (0.2)")
    max_update: float | None = Field(
        None, gt=0, description="The longest update in a clipped mean; by default the round's median"
    )

    @property
    def has_client_privacy(self) -> bool:
        return bool(self.dp_epsilon) and self.dp_level != "row"

    @property
    def has_row_privacy(self) -> bool:
        return bool(self.dp_epsilon) and self.dp_level == "row"

    @property
    def has_robust_rule(self) -> bool:
        return self.aggregate not in (None, "mean")

    def summary(self, is_sampled: bool) -> dict[str, Any]:
        """Returns the protections that are on, as results.json and a team's status hold them."""
        summary: dict[str, Any] = {}
        if self.secure_sum or self.encrypt:
            summary["secure_sum" if self.secure_sum else "encrypt"] = {
                "min_members": self.min_members or DEFAULT_MIN_MEMBERS,
                **({"threshold": self.threshold} if self.secure_sum else {}),
            }
        if self.dp_epsilon:
            summary["privacy"] = {
                "level": self.dp_level or "client",
                "epsilon": self.dp_epsilon,
                "delta": self.dp_delta or DEFAULT_DELTA,
                "clip": self.dp_clip,
                "rounds": self.dp_rounds,
                "secret_sample": is_sampled and self.dp_level != "row",
            }
        if self.has_robust_rule:
            trim = self.trim or DEFAULT_TRIM if self.aggregate == "trimmed-mean" else None
            summary["aggregate"] = {"rule": self.aggregate, "trim": trim, "max_update": self.max_update}
        return summary
