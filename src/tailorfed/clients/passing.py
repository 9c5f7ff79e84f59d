"""What runtimes that are built on other runtimes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, Runtime, States
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.core.tree import Flat
from tailorfed.core.uplink import Each, Replies
from tailorfed.execute.job import Executor

MakeWorker = Callable[[Plan, ClientData, States, Executor], Runtime]


class PassingOn:
    """All of a `Runtime` but `train`, done by `_inner`."""

    _inner: Runtime

    @property
    def fallbacks(self) -> list[str]:
        return self._inner.fallbacks

    def keep(self, round: int) -> None:
        self._inner.keep(round)

    def flush(self) -> None:
        self._inner.flush()

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        return self._inner.score(round, clients, downlink, splits, sink)


class KeepsStates:
    """The start of a `Runtime` that does the clients' work itself."""

    def __init__(self, plan: Plan, client_data: ClientData, states: States, executor: Executor) -> None:
        self._plan = plan
        self._client_data = client_data
        self._states = states
        self._executor = executor

    @property
    def fallbacks(self) -> list[str]:
        return self._executor.fallbacks

    def keep(self, round: int) -> None:
        self._states.keep(round)

    def flush(self) -> None:
        """States go to the checkpoint as they are made."""


def reply_nothing(senders: Sequence[int], client_data: ClientData, into: Replies | None) -> Replies:
    """For a method without an uplink."""
    replies = into or Replies({})
    if senders := list(senders):
        replies.add(senders, client_data.train.sizes[senders], Stack.shared(Record(), len(senders)))
    return replies


class ReadOnlyStates:
    """States for a second worker, which must not change the first one's. With None it finds none."""

    def __init__(self, states: States | None) -> None:
        self._states = states

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return None if self._states is None else self._states.get_flat(owner, round)

    def put(self, owner: int, round: int, state: Flat) -> None:
        """The first worker's round is the one that counts."""

    def keep(self, round: int) -> None:
        """It is that worker's to keep."""


def kept_apart(fields: Iterable[str]) -> Replies:
    return Replies(dict.fromkeys(fields, Each()))


def each_reply(apart: Replies) -> tuple[list[int], Stack]:
    """From replies that were `kept_apart`: whose they are, and a lane for each."""
    fields = dict(vars(apart.combined()))
    fields.pop("clients", None)
    return sorted(apart.clients), Stack.along_first_axis(Record(**fields), len(apart.clients))
