"""Decides when to stop waiting for replies."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Protocol

from tailorfed.network.protocol import Received
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.network.wording import no_quorum

POLL_SECONDS = 0.1


class Interrupted(Exception):
    """The work that was being waited for is no longer wanted."""


class Presence(Protocol):
    """Tells who belongs to the team, and who can be reached."""

    def check(self) -> None:
        """Catches up on changes, and raises `Interrupted` if the work should end."""

    def belongs(self, member_id: str) -> bool: ...

    def is_away(self, member_id: str) -> bool: ...


def gather(
    task_queue: TaskQueue,
    presence: Presence,
    votes: Mapping[str, int],
    needed: Callable[[int], int],
    deadline: float | None,
) -> dict[str, Received]:
    """Waits for the replies to instructions that are already posted, and returns them by member id.

    It waits for everyone. Once the missing members are away or the deadline has passed, a quorum is enough.

    Args:
        task_queue: Where the instructions are posted.
        presence: Tells who belongs and who is away.
        votes: For each member that was asked, how much it counts toward the quorum.
        needed: Gives the quorum for a number of votes.
        deadline: In seconds, or None.
    """
    started = time.monotonic()
    while True:
        answered = task_queue.answered()
        presence.check()
        asked = [member_id for member_id in votes if presence.belongs(member_id)]
        missing = [member_id for member_id in asked if member_id not in answered]
        is_late = deadline is not None and time.monotonic() - started >= deadline
        are_away = all(map(presence.is_away, missing))
        hold_up = None
        if is_late or are_away:
            total = sum(votes[member_id] for member_id in asked)
            if not missing or total - sum(votes[member_id] for member_id in missing) >= needed(total):
                return {
                    member_id: path
                    for member_id, path in task_queue.withdraw(votes).items()
                    if presence.belongs(member_id)
                }
            hold_up = no_quorum(len(missing), len(asked)) if are_away else None
        task_queue.set_hold_up(hold_up)
        task_queue.wait(POLL_SECONDS, for_all=len(votes) == task_queue.instructions_out)
