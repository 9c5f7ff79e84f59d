"""The buffered asynchronous schedule: nobody waits, and the server updates as replies arrive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.contract import Downlink
from tailorfed.clients.faults import on_server
from tailorfed.core.contract.schedules import Asynchronous
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.protection import Protection
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import Layout, flatten, leaves, paths, unflatten
from tailorfed.engine.messages import Arrival, Dispatch, Replied
from tailorfed.engine.sampling import everyone
from tailorfed.engine.schedules.base import Available, Schedule
from tailorfed.engine.state import MethodState
from tailorfed.privacy.aggregators import RobustAggregator


class BufferedSchedule(Schedule):
    """A round is as many arrivals as a synchronous cohort has clients. `Asynchronous` gives the formulas.

    A robust rule takes the place of the buffer's mean, so under one the buffer holds each change apart.

    A method that shares nothing can go along with an asynchronous one: its clients train, and nothing is updated.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, everyone)  # the sampler says who may be given a job
        self._updates = isinstance(plan.schedule, Asynchronous)
        self.settings = plan.schedule if isinstance(plan.schedule, Asynchronous) else Asynchronous(rate=1)
        self._statistics = set(plan.models[0].initial) - plan.models[0].trainable
        self._round_size = 0

    def instructions(self, label: str, state: MethodState, round: int, available: Available) -> Iterator[Dispatch]:
        clients = np.array(self.sampler(available(label, 0), round), np.int64)
        self._round_size = min(self.plan.sample or len(clients), len(clients))

        def version(arrivals: int) -> int:
            return state.version + (state.buffered + arrivals) // (self.settings.buffer or 1)

        def message() -> Downlink:
            return self.message(state.server_state, state.version)

        yield Dispatch(label, round, self.settings, clients, self._round_size, version, message)

    def message(self, server: Record, version: int) -> Downlink:
        """Returns what a job gets that starts from this version of the server's state."""
        return self.server.downlink(server, version + 1)

    def apply(self, state: MethodState, result: Replied) -> None:
        assert isinstance(result, Arrival)
        state.arrivals += 1
        state.turn = max(state.turn, result.turn)
        if not self._updates:
            return
        with on_server(self.plan.method.name, state.version + 1):
            replies = self._take(state, result)
        if replies is not None:
            state.server = self.server.update(state.server_state, replies, state.version + 1)
            state.version += 1

    def is_round_complete(self, state: MethodState) -> bool:
        return state.arrivals >= max(self._round_size, 1)

    def end_round(self, state: MethodState, round: int) -> None:
        state.arrivals = 0

    def make_room(self, state: MethodState) -> None:
        if not self._updates:  # else the state has the shapes of the replies in flight
            super().make_room(state)

    def _take(self, state: MethodState, arrival: Arrival) -> Record | None:
        """Returns the server's fields moved toward the replies, or None while the buffer is not yet full."""
        settings = self.settings
        current, layout = flatten(self._uplink_fields(state.server_state))
        replied = arranged(self._uplink_fields(arrival.reply), layout)
        if any(a.shape != b.shape for a, b in zip(current, replied, strict=True)):
            raise TypeError("the reply differs in its shapes from the server's fields of the same names")
        rate = settings.rate * settings.discount(state.version - arrival.version)
        if settings.buffer is None:
            return unflatten([_plus(w, rate, _minus(v, w)) for w, v in zip(current, replied, strict=True)], layout)

        started = arranged(self._uplink_fields(arrival.message), layout)
        changes = []
        for path, w, v, start in zip(paths(layout), current, replied, started, strict=True):
            # Stale changes could push a variance below 0, so batch-norm statistics are plainly averaged.
            is_statistic = path.rpartition("/")[2] in self._statistics
            changes.append(_minus(v, w) if is_statistic else rate * _minus(v, start))
        if (protection := self.plan.protection) and protection.rule != "mean":
            return self._take_robustly(state, protection, unflatten(changes, layout))
        if state.buffered:
            changes = list(map(torch.add, changes, leaves(state.buffer)))
        state.buffered += 1
        if state.buffered < settings.buffer:
            state.buffer = unflatten(changes, layout)
            return None
        state.buffered = 0
        state.buffer = None
        moved = [_plus(w, 1 / settings.buffer, change) for w, change in zip(current, changes, strict=True)]
        return unflatten(moved, layout)

    def _take_robustly(self, state: MethodState, protection: Protection, change: Record) -> Record | None:
        held = (state.buffer or Record()).but(**{str(state.buffered): change})
        state.buffered += 1
        if state.buffered < (self.settings.buffer or 1):
            state.buffer = held
            return None
        state.buffered = 0
        state.buffer = None
        fields = self._uplink_fields(state.server_state)
        current, layout = flatten(fields)
        aggregator = RobustAggregator(protection, fields)
        for number, changes in enumerate(vars(held).values()):
            moved = [_plus(w, 1, step) for w, step in zip(current, leaves(changes), strict=True)]
            aggregator.add([number], np.ones(1), Stack.shared(unflatten(moved, layout), 1))
        return aggregator.combined()

    def _uplink_fields(self, record: Record) -> Record:
        return Record(**{name: getattr(record, name) for name in self.plan.method.uplink})


def arranged(record: Record, layout: Layout) -> Sequence[Tensor]:
    """Returns a record's tensors in the order of `layout`. A reply lists parameters first, and a model need not."""
    tensors, given = flatten(record)
    if given == layout:
        return tensors
    named = dict(zip(paths(given), tensors, strict=True))
    wanted = paths(layout)
    if odd := sorted(named.keys() ^ set(wanted)):
        raise TypeError(f"the server's state, its messages and the replies must all have {odd[0]!r}, or none of them")
    return [named[path] for path in wanted]


def _minus(a: Tensor, b: Tensor) -> Tensor:
    return a - b if a.is_floating_point() else a.double() - b.double()


def _plus(tensor: Tensor, factor: float, change: Tensor) -> Tensor:
    moved = torch.add(tensor, change, alpha=factor)
    return moved if tensor.is_floating_point() else moved.round().to(tensor.dtype)
