"""What the coordinator asks of a member, and the findings that a member may tell."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MOST_COLUMNS = 3
MOST_SLOPES = 31  # sums of gradients, in one diagnosis
MOST_LINEAR = 128  # inputs of the shared model; wider rows are projected
BENT = 48  # further terms of it, with which one curved relation can fit all members


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Totals(_Checked):
    """Of the whole team. Each list has the inputs and then the labels."""

    members: Annotated[int, Field(ge=1)]
    rows: float
    sums: list[float]
    squares: list[float]


class Difference(_Checked):
    """One aspect in which a member differs, without its direction."""

    size: Annotated[float, Field(ge=0, le=100)]  # in standard deviations; for the concept, a share of the errors
    columns: Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=MOST_COLUMNS)] = []
    only_level: bool = False  # of the concept: the same inputs have higher or lower labels, and matter alike


class Findings(_Checked):
    """A member's verdicts. None is no difference beyond chance."""

    inputs: Difference | None = None
    labels: Difference | None = None
    concept: Difference | None = None


def terms_of(inputs: int) -> int:
    """Returns how many terms the shared model has for each output."""
    return 1 + min(inputs, MOST_LINEAR) + BENT
