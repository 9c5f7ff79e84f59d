"""When to stop waiting for replies."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Protocol

from tailorfed.network.protocol import Received
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.network.wording import no_quorum

POLL_SECONDS = 0.1


class Interrupted(Exception):
    """What was being waited for is no longer wanted."""


class Watch(Protocol):
    def check(self) -> None:
        """Catches up on changes, and raises `Interrupted` if the work should end."""

    def belongs(self, member_id: str) -> bool: ...

    def is_away(self, member_id: str) -> bool: ...


def gather(
    task_queue: TaskQueue, watch: Watch, votes: Mapping[str, int], needed: Callable[[int], int], deadline: float | None
) -> dict[str, Received]:
    """The replies to the posted orders of those in `votes`, which says how much each counts toward the quorum.

    It waits for all. Once the rest are away or the deadline has passed, `needed(votes asked)` is enough.
    """
    started = time.monotonic()
    while True:
        answered = task_queue.answered()
        watch.check()
        asked = [member_id for member_id in votes if watch.belongs(member_id)]
        missing = [member_id for member_id in asked if member_id not in answered]
        is_late = deadline is not None and time.monotonic() - started >= deadline
        are_away = all(map(watch.is_away, missing))
        hold_up = None
        if is_late or are_away:
            total = sum(votes[member_id] for member_id in asked)
            if not missing or total - sum(votes[member_id] for member_id in missing) >= needed(total):
                return {
                    member_id: path
                    for member_id, path in task_queue.withdraw(votes).items()
                    if watch.belongs(member_id)
                }
            hold_up = no_quorum(len(missing), len(asked)) if are_away else None
        task_queue.set_hold_up(hold_up)
        task_queue.wait(POLL_SECONDS, for_all=len(votes) == task_queue.instructions_out)
