"""The orders that are out and the replies that are in: where a team's thread meets the server's event loop."""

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
    from tailorfed.network.payloads import Parked, Payload


@dataclass(frozen=True)
class Posted:
    id: str
    payload: Payload | Parked
    most_bytes: int  # of the reply
    check: Callable[[Received], object]  # raises ValueError for a reply that must not count
    keep: Callable[[Received], None] | None = None  # commits a reply whose sender will not be there to ask again


class TaskQueue:
    """Members are known by their tenure. Accepted replies are files in `inbox`, so that they outlast the process."""

    def __init__(self, inbox: Path) -> None:
        self._inbox = inbox
        self._opened = time.monotonic()
        inbox.mkdir(mode=0o700, parents=True, exist_ok=True)
        for partial in inbox.glob(".*"):
            partial.unlink()
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._orders: dict[str, Posted] = {}
        self._answered: dict[str, Received] = {}
        self._hurry = True  # whether every reply is news, or only the last
        self._last_answer: dict[str, str] = {}
        self._heard: dict[str, float] = {}
        self._listeners: dict[str, set[asyncio.Future[None]]] = {}
        self.hold_up: str | None = None  # why the team waits, and the ways out

    # For the thread that runs the team

    def post(self, orders: Mapping[str, Posted]) -> None:
        earlier = [tenure for tenure, posted in orders.items() if self._has_reply(tenure, posted)]
        with self._lock:
            self._orders |= orders
            self._answered = {tenure: reply for tenure, reply in self._answered.items() if tenure not in orders}
            self._answered |= {tenure: self._reply_path(tenure, orders[tenure].id) for tenure in earlier}
            self._last_answer |= {tenure: orders[tenure].id for tenure in earlier}
        self.rouse(orders)

    def _has_reply(self, tenure: str, posted: Posted) -> bool:
        """From before a restart. A power cut may have torn the file, and then the member is asked again."""
        path = self._reply_path(tenure, posted.id)
        if path.exists():
            with suppress(ValueError):
                posted.check(path)
                return True
        return False

    @property
    def orders_out(self) -> int:
        return len(self._orders)

    def answered(self) -> set[str]:
        self._news.clear()
        with self._lock:
            return set(self._answered)

    def wait(self, seconds: float, *, for_all: bool = False) -> None:
        """Until there is news since `answered` was last asked: one more reply, or `for_all` the last."""
        self._hurry = not for_all
        self._news.wait(seconds)

    def withdraw(self, tenures: Iterable[str] | None = None) -> dict[str, Received]:
        """Closes these orders, or all, and gives the replies to them."""
        with self._lock:
            closed = [tenure for tenure in list(self._orders if tenures is None else tenures) if tenure in self._orders]
            self.hold_up = None
            for tenure in closed:
                del self._orders[tenure]
            return {tenure: self._answered.pop(tenure) for tenure in closed if tenure in self._answered}

    def tidy(self, keep: Collection[str] = ()) -> None:
        """Deletes the replies to all but these orders. Call it once what they did is committed."""
        for path in self._inbox.iterdir():
            if not path.name.startswith(".") and path.name.partition("-")[0] not in keep:
                path.unlink()

    def set_hold_up(self, reason: str | None) -> None:
        """Members that are waiting for an order hear of it at once."""
        if reason != self.hold_up:
            self.hold_up = reason
            self.rouse(list(self._listeners) if reason else ())

    def note_path(self, order: str, name: str) -> Path:
        """For what a restart must know of an open step. It goes when the order's replies do."""
        return self._inbox / f"{order}-{name}"

    def silence(self, tenure: str) -> float:
        """Seconds since it was heard, or since this process began to listen."""
        return time.monotonic() - self._heard.get(tenure, self._opened)

    def silences(self) -> dict[str, float]:
        return {tenure: self.silence(tenure) for tenure in list(self._heard)}

    def awaited(self) -> list[str]:
        with self._lock:
            return sorted(self._orders.keys() - self._answered.keys())

    def rouse(self, tenures: Iterable[str] | None = None) -> None:
        """Ends the wait of these members, or of all and of the team's thread."""
        with self._lock:
            waiting = [
                one for t in (self._listeners if tenures is None else tenures) for one in self._listeners.get(t, ())
            ]
        if tenures is None:
            self._news.set()
        if waiting:
            with suppress(RuntimeError):  # the server has shut down
                waiting[0].get_loop().call_soon_threadsafe(_end_waits, waiting)

    # For the routes

    def hear(self, tenure: str) -> None:
        self._heard[tenure] = time.monotonic()

    def open_order(self, tenure: str) -> Posted | None:
        with self._lock:
            return None if tenure in self._answered else self._orders.get(tenure)

    def has_answered(self, tenure: str, order: str) -> bool:
        posted = self.open_order(tenure)
        return self._last_answer.get(tenure) == order and not (posted and posted.id == order)

    async def next_order(self, tenure: str, seconds: float) -> Posted | None:
        loop = asyncio.get_running_loop()
        roused = loop.create_future()
        with self._lock:
            self._listeners.setdefault(tenure, set()).add(roused)
        timer = loop.call_later(seconds, _end_waits, [roused])
        try:
            if self.open_order(tenure) is None:
                await roused
            return self.open_order(tenure)
        finally:
            timer.cancel()
            with self._lock:
                self._listeners[tenure].discard(roused)

    def spool(self) -> Path:
        return self._inbox / f".{new_secret()}"

    def deliver(self, tenure: str, order: str, reply: Received) -> bool:
        """Whether it counts: the order is still open, and this is its first reply."""
        with self._lock:
            posted = self._orders.get(tenure)
            if posted is None or posted.id != order or tenure in self._answered:
                return False
            path = self._reply_path(tenure, order)
            if isinstance(reply, bytes):
                path.write_bytes(reply)
            self._answered[tenure] = reply if isinstance(reply, bytes) else reply.replace(path)
            self._last_answer[tenure] = order
            if self._hurry or len(self._answered) == len(self._orders):
                self._news.set()
        return True

    def _reply_path(self, tenure: str, order: str) -> Path:
        return self._inbox / f"{order}-{tenure}"


def _end_waits(waits: Iterable[asyncio.Future[None]]) -> None:
    for wait in waits:
        if not wait.done():
            wait.set_result(None)
