"""How many threads the running executor may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

_allowed = [1]  # a stack, since one executor may start within another


def allowed_threads() -> int:
    return _allowed[-1]


@contextmanager
def allowing_threads(count: int) -> Iterator[None]:
    _allowed.append(count)
    try:
        yield
    finally:
        _allowed.pop()
