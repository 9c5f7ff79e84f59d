"""What runtimes that are built on other runtimes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.core.uplink import Each, Replies
from tailorfed.execute.job import Executor
from tailorfed.runtime.contract import Downlink, HeldOut, ModelSink, Runtime, States
from tailorfed.runtime.holdings import Holdings

MakeWorker = Callable[[Plan, Holdings, States, Executor], Runtime]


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


def kept_apart(fields: Iterable[str]) -> Replies:
    return Replies(dict.fromkeys(fields, Each()))


def each_reply(apart: Replies) -> tuple[list[int], Stack]:
    """From replies that were `kept_apart`: whose they are, and a lane for each."""
    fields = dict(vars(apart.combined()))
    fields.pop("clients", None)
    return sorted(apart.clients), Stack.along_first_axis(Record(**fields), len(apart.clients))
