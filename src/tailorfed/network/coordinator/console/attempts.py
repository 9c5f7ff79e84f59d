"""Limits wrong passwords for each address and in all, and logs them without flooding the audit log."""

from __future__ import annotations

import ipaddress
import math
import threading
import time
from collections import deque
from collections.abc import Callable

from fastapi import HTTPException

from tailorfed.network.coordinator.records.home import Home

WINDOW_SECONDS = 60
MOST_FROM_ONE = 5
MOST_IN_ALL = 50
QUIET_SECONDS = 600  # between two entries of the log


class Attempts:
    def __init__(self, home: Home, clock: Callable[[], float] = time.monotonic) -> None:
        self._home = home
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: deque[tuple[float, str]] = deque()  # never more than MOST_IN_ALL
        self._unlogged = 0
        self._latest = ""
        self._logged_at = -math.inf

    def allows(self, address: str) -> bool:
        """Returns whether an attempt from there would count, and so is worth the cost of checking."""
        with self._lock:
            return not self._wait(_network_of(address), self._clock())

    def judge(self, address: str, is_right: bool) -> None:
        """Records an attempt. Over the limit a right password is refused too, or the answer would give it away."""
        with self._lock:
            now = self._clock()
            origin = _network_of(address)
            wait = self._wait(origin, now)
            if wait or not is_right:
                self._unlogged = self._unlogged + 1
                self._latest = address
            if not wait and not is_right:
                self._failures.append((now, origin))
            if self._unlogged and now - self._logged_at >= QUIET_SECONDS:
                detail = f"{self._unlogged:,} since the last such entry, the latest from {self._latest}"
                self._home.audit("unknown", "failed to sign in", detail=detail)
                self._unlogged = 0
                self._logged_at = now
        if wait:
            raise HTTPException(429, f"Too many wrong passwords. Try again in {wait} s.", {"Retry-After": str(wait)})

    def _wait(self, origin: str, now: float) -> int:
        while self._failures and self._failures[0][0] + WINDOW_SECONDS <= now:
            self._failures.popleft()
        recent = [when for when, source in self._failures if source == origin]
        if len(recent) >= MOST_FROM_ONE:
            return math.ceil(recent[0] + WINDOW_SECONDS - now)
        if len(self._failures) >= MOST_IN_ALL:
            return math.ceil(self._failures[0][0] + WINDOW_SECONDS - now)
        return 0


def _network_of(address: str) -> str:
    """Returns the address, or its /64 network for IPv6, since one machine commonly has all of that to choose from."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
