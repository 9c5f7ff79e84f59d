"""The instructions that are out and the replies that are in. Here a team's thread meets the server's event loop."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tailorfed.network.credentials import new_secret
from tailorfed.network.protocol import Received

if TYPE_CHECKING:
    from tailorfed.network.payloads import Payload, SpooledPayload

_MOST_IN_MEMORY = 32  # small replies; the others are read from their files again


@dataclass(frozen=True)
class Posted:
    """An instruction as the queue holds it, with the rules for its reply."""

    id: str
    payload: Payload | SpooledPayload
    most_bytes: int  # of the reply
    check: Callable[[Received], object]  # raises ValueError for a reply that must not count
    keep: Callable[[Received], None] | None = None  # commits a reply whose sender will not be there to ask again


class TaskQueue:
    """Holds at most one open instruction for each member id.

    Accepted replies are files in `inbox`, so that they outlast the process.
    """

    def __init__(self, inbox: Path) -> None:
        self._inbox = inbox
        self._opened = time.monotonic()
        inbox.mkdir(mode=0o700, parents=True, exist_ok=True)
        for partial in inbox.glob(".*"):
            partial.unlink()
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._instructions: dict[str, Posted] = {}
        self._answered: dict[str, Received] = {}
        self._hurry = True  # whether every reply is news, or only the last
        self._last_answer: dict[str, str] = {}
        self._heard: dict[str, float] = {}
        self._listeners: dict[str, set[asyncio.Future[None]]] = {}
        self.hold_up: str | None = None  # why the team waits, and the ways out

    # For the thread that runs the team

    def post(self, instructions: Mapping[str, Posted]) -> None:
        """Opens these instructions, by member id. A reply that was stored before a restart counts at once."""
        earlier = [member_id for member_id, posted in instructions.items() if self._has_reply(member_id, posted)]
        with self._lock:
            self._instructions |= instructions
            self._answered = {
                member_id: reply for member_id, reply in self._answered.items() if member_id not in instructions
            }
            self._answered |= {
                member_id: self._reply_path(member_id, instructions[member_id].id) for member_id in earlier
            }
            self._last_answer |= {member_id: instructions[member_id].id for member_id in earlier}
        self.wake(instructions)

    def _has_reply(self, member_id: str, posted: Posted) -> bool:
        """Returns whether a valid reply is stored. A power cut may have torn it, and then the member is asked again."""
        path = self._reply_path(member_id, posted.id)
        if path.exists():
            with suppress(ValueError):
                posted.check(path)
                return True
        return False

    @property
    def instructions_out(self) -> int:
        return len(self._instructions)

    @property
    def members_heard(self) -> int:
        return len(self._heard)

    def answered(self) -> set[str]:
        """Returns the members that have answered their open instruction."""
        self._news.clear()
        with self._lock:
            return set(self._answered)

    def wait(self, seconds: float, *, for_all: bool = False) -> None:
        """Waits for one more reply since `answered` was last called, or with `for_all` for the last reply."""
        self._hurry = not for_all
        self._news.wait(seconds)

    def withdraw(self, member_ids: Iterable[str] | None = None) -> dict[str, Received]:
        """Closes these members' instructions, or all, and returns the replies to them."""
        with self._lock:
            closed = [
                member_id
                for member_id in list(self._instructions if member_ids is None else member_ids)
                if member_id in self._instructions
            ]
            self.hold_up = None
            for member_id in closed:
                del self._instructions[member_id]
            return {member_id: self._answered.pop(member_id) for member_id in closed if member_id in self._answered}

    def tidy(self, keep: Collection[str] = ()) -> None:
        """Deletes the stored replies and notes, once their effect is committed.

        It keeps those of the instructions in `keep`, and of the later turns and the sums that belong to them.
        """
        kept = (".", *(f"{id}-" for id in keep), *(f"{id}." for id in keep))
        for path in self._inbox.iterdir():
            if not path.name.startswith(kept):
                path.unlink()

    def set_hold_up(self, reason: str | None) -> None:
        """Records why the team is waiting. Members that wait for an instruction hear of it at once."""
        if reason != self.hold_up:
            self.hold_up = reason
            self.wake(list(self._listeners) if reason else ())

    def note_path(self, instruction_id: str, name: str) -> Path:
        """Returns a path for what a restart must know about an open instruction. `tidy` deletes it with the replies."""
        return self._inbox / f"{instruction_id}-{name}"

    def silence(self, member_id: str) -> float:
        """Returns the seconds since the member was last heard, or since this process began to listen."""
        return time.monotonic() - self._heard.get(member_id, self._opened)

    def silences(self) -> dict[str, float]:
        return {member_id: self.silence(member_id) for member_id in list(self._heard)}

    def awaited(self) -> list[str]:
        """Returns the members that have not answered their open instruction."""
        with self._lock:
            return sorted(self._instructions.keys() - self._answered.keys())

    def wake(self, member_ids: Iterable[str] | None = None) -> None:
        """Ends the long poll of these members. By default it ends everyone's, and the wait of the team's thread."""
        with self._lock:
            woken = self._listeners if member_ids is None else member_ids
            waiting = [wait for member_id in woken for wait in self._listeners.get(member_id, ())]
        if member_ids is None:
            self._news.set()
        if waiting:
            with suppress(RuntimeError):  # the server has shut down
                waiting[0].get_loop().call_soon_threadsafe(_end_waits, waiting)

    # For the routes

    def hear(self, member_id: str) -> None:
        """Records that a request has come from this member."""
        self._heard[member_id] = time.monotonic()

    def open_instruction(self, member_id: str) -> Posted | None:
        """Returns the instruction that this member has yet to answer, if any."""
        with self._lock:
            return None if member_id in self._answered else self._instructions.get(member_id)

    def has_answered(self, member_id: str, instruction_id: str) -> bool:
        posted = self.open_instruction(member_id)
        return self._last_answer.get(member_id) == instruction_id and not (posted and posted.id == instruction_id)

    async def next_instruction(self, member_id: str, seconds: float) -> Posted | None:
        """Returns the member's open instruction, and waits up to `seconds` for one."""
        loop = asyncio.get_running_loop()
        roused = loop.create_future()
        with self._lock:
            self._listeners.setdefault(member_id, set()).add(roused)
        timer = loop.call_later(seconds, _end_waits, [roused])
        try:
            if self.open_instruction(member_id) is None:
                await roused
            return self.open_instruction(member_id)
        finally:
            timer.cancel()
            with self._lock:
                self._listeners[member_id].discard(roused)

    def spool(self) -> Path:
        """Returns a new path for a temporary file."""
        return self._inbox / f".{new_secret()}"

    def deliver(self, member_id: str, instruction_id: str, reply: Received) -> bool:
        """Stores a reply, and returns whether it counts: the instruction is still open, and this is its first reply."""
        with self._lock:
            posted = self._instructions.get(member_id)
            if posted is None or posted.id != instruction_id or member_id in self._answered:
                return False
            path = self._reply_path(member_id, instruction_id)
            if isinstance(reply, bytes):
                path.write_bytes(reply)
            else:
                reply.replace(path)
            is_kept = isinstance(reply, bytes) and len(self._answered) < _MOST_IN_MEMORY
            self._answered[member_id] = reply if is_kept else path
            self._last_answer[member_id] = instruction_id
            if self._hurry or len(self._answered) == len(self._instructions):
                self._news.set()
        return True

    def _reply_path(self, member_id: str, instruction_id: str) -> Path:
        return self._inbox / f"{instruction_id}-{member_id}"


def _end_waits(waits: Iterable[asyncio.Future[None]]) -> None:
    for wait in waits:
        if not wait.done():
            wait.set_result(None)
