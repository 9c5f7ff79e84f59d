"""Spreading operations over CUDA streams, so that those which do not depend on each other run at the same time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class _Launch:
    number: int
    done: torch.cuda.Event
    past: int  # a bit for each launch that has ended by the time this one has, itself included


class Branches:
    def __init__(self, streams: Sequence[torch.cuda.Stream]) -> None:
        self._streams = streams
        self._makers: dict[Hashable, _Launch] = {}
        self._last: dict[int, _Launch] = {}  # by branch
        self._count = 0

    @contextmanager
    def forked(self) -> Iterator[None]:
        """Orders the work within this context after the current stream's earlier work, and before its later work."""
        trunk = torch.cuda.current_stream()
        self._makers = {}
        self._last = {}
        self._count = 0
        for stream in self._streams:
            stream.wait_stream(trunk)
        try:
            yield
        finally:
            for stream in self._streams:
                trunk.wait_stream(stream)

    def alias(self, value: Hashable, view: Hashable) -> None:
        if value in self._makers:
            self._makers[view] = self._makers[value]

    def run(self, call: Callable[[], Any], reads: Sequence[Hashable], makes: Sequence[Hashable]) -> Any:
        needed = [self._makers[value] for value in reads if value in self._makers]
        past = 0
        for launch in needed:
            past |= launch.past
        branch = min(range(len(self._streams)), key=lambda branch: self._cost(branch, past))
        stream = self._streams[branch]
        waited = self._last[branch].past if branch in self._last else 0
        for launch in sorted(needed, key=lambda launch: -launch.number):
            if not waited >> launch.number & 1:
                stream.wait_event(launch.done)
                waited |= launch.past
        with torch.cuda.stream(stream):
            result = call()
        self._last[branch] = launch = _Launch(self._count, stream.record_event(), waited | 1 << self._count)
        self._makers.update(dict.fromkeys(makes, launch))
        self._count += 1
        return result

    def _cost(self, branch: int, past: int) -> tuple[int, int]:
        """Prefers a branch whose work must be waited for anyway, then an empty one, then the one longest unused."""
        if branch not in self._last:
            return 1, 0
        number = self._last[branch].number
        return (0, -number) if past >> number & 1 else (2, number)
