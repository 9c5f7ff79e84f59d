"""Phrases that coordinators, members and edges share."""

from __future__ import annotations

from collections.abc import Sequence

from tailorfed.data.phrases import some_of


def describe_state(team: str, state: str) -> str:
    """Returns the beginning of a sentence, as in "heart is paused"."""
    return f"{team} has failed" if state == "failed" else f"{team} is {state}"


_STOP = "end training with `tailorfed team stop`, which gives everyone the best models so far"
NOBODY_LEFT = f"Training waits: no member with training rows is left. The initiator can invite some, or {_STOP}."


def not_collected(names: Sequence[str]) -> str:
    """Returns that these members were away at the end, and how they get their models."""
    return (
        f"{some_of(names)} {'has' if len(names) == 1 else 'have'} not collected the models. Each gets them, and enters "
        "the report, when it runs its `tailorfed join` again while the coordinator is serving."
    )


def no_quorum(silent: int, asked: int) -> str:
    """Returns why training waits for members that cannot be reached, and the ways out."""
    return (
        f"Training waits, as too few are there for a quorum or a hidden sum: {silent} of the {asked} that were asked "
        "cannot be reached. Each of those can run its `tailorfed join` again. Or the initiator can remove them with "
        f"`tailorfed team revoke` and invite others, or {_STOP}."
    )


def cannot_hide(able: int, fewest: int) -> str:
    """Returns why training waits for enough members to hide an update among, and the ways out."""
    return (
        f"Training waits: what members send must be hidden among {fewest}, and only {able} can take part. The "
        f"initiator can add a member with `tailorfed team invite`, or {_STOP}."
    )


def cannot_hide_at_edge(edge: str | None, able: int, fewest: int) -> str:
    """Returns why training waits for an edge's members, and the ways out. `edge` is None for the coordinator's."""
    place = "an edge that the coordinator plays itself" if edge is None else f"the edge {edge}"
    return (
        f"Training waits: what members send must be hidden among {fewest} at each edge, and {place} has only {able}. "
        f"The initiator can add members with `tailorfed team invite`, or {_STOP}."
    )
