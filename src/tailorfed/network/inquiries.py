"""The questions and answers of an inquiry: a task that trains nothing, such as `team diagnose`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from tailorfed.diagnosis.team.messages import Findings, Totals
from tailorfed.network.protocol import Inquiry, Message
from tailorfed.network.task import TeamTask

MOST_TOLD_BYTES = 2**16
_Score = Annotated[float, Field(ge=-1e100, le=1e100)]


class Step(Message):
    """One question. `ready` and `tell` are answered openly with a `Told`, and the others in a sum."""

    inquiry: Inquiry
    stage: Literal["ready", "moments", "slope", "tell", "tallies"]
    agreed_schema: dict[str, Any] | None = None  # with `ready`, for a diagnosis
    totals: Totals | None = None
    weights: list[list[float]] | None = None
    labels: tuple[str, ...] = ()  # the methods to tally


class Told(Message):
    """What a member says openly. With a `reason`, it takes no part."""

    reason: Literal["too few people", "its file does not fit", "keeps its scores", "has no such model"] | None = None
    inputs: Annotated[int, Field(ge=0, le=10**6)] = 0  # the sizes of its vectors, which follow from the schema
    outputs: Annotated[int, Field(ge=0, le=10**3)] = 0
    findings: Findings | None = None
    scores: dict[Annotated[str, Field(max_length=1000)], _Score | None] = Field(
        default_factory=dict
    )  # by method, rounded
    are_new: bool = False  # whether the scored rows came after the training, or are its test rows


def why_no_inquiry(task: TeamTask) -> str | None:
    """Returns why the members of such a task answer no inquiry, if they do not."""
    if task.settings().protection.dp_epsilon:
        return "its privacy budget does not cover these exact answers"
    if task.stream is not None:
        return "it follows a stream, whose members watch their own scores and drift"
    return None
