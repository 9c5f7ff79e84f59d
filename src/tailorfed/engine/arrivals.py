"""The server's side of the asynchronous schedule. It knows no clock and keeps no state."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tailorfed.clients.contract import Downlink
from tailorfed.clients.faults import on_server
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.schedules import Asynchronous
from tailorfed.core.tree import Layout, flatten, leaves, paths, unflatten
from tailorfed.engine.server import MethodServer


class Updater:
    """Its state is a record of

    server    the method's own state
    version   how many updates that has had
    waiting   how many arrivals are in the buffer
    changes   their discounted sum
    """

    def __init__(self, plan: Plan) -> None:
        assert isinstance(plan.schedule, Asynchronous)
        self._schedule = plan.schedule
        self._method = plan.method
        self._server = MethodServer(plan)
        self._statistics = set(plan.models[0].initial) - plan.models[0].trainable

    def initial(self) -> Record:
        return _state(self._server.initial(), 0)

    def downlink(self, state: Record) -> Downlink:
        """For a client that starts now. Remember its `shared` and `state.version` until the reply comes."""
        return self._server.downlink(state.server, int(state.version) + 1)

    def take(self, state: Record, reply: Record, started_from: Record, staleness: int) -> Record:
        """The state after one client's reply, which the schedule `accepts`, to the message `started_from`."""
        schedule = self._schedule
        version = int(state.version)
        with on_server(self._method.name, version + 1):
            now, layout = flatten(self._uplinked(state.server))
            new = arranged(self._uplinked(reply), layout)
            if any(a.shape != b.shape for a, b in zip(now, new, strict=True)):
                raise TypeError("the reply differs in its shapes from the server's fields of the same names")
            discount = schedule.discount(staleness)
            if schedule.buffer is None:
                moved = [_plus(w, schedule.rate * discount, _minus(v, w)) for w, v in zip(now, new, strict=True)]
            else:
                # Stale changes could push a variance below 0, so batch-norm statistics are plainly averaged.
                plain = [path.rpartition("/")[2] in self._statistics for path in paths(layout)]
                old = arranged(self._uplinked(started_from), layout)
                changes = [
                    _minus(v, w) if is_plain else schedule.rate * discount * _minus(v, start)
                    for w, v, start, is_plain in zip(now, new, old, plain, strict=True)
                ]
                if state.waiting:
                    changes = list(map(torch.add, changes, leaves(state.changes)))
                if state.waiting + 1 < schedule.buffer:
                    return state.but(waiting=state.waiting + 1, changes=unflatten(changes, layout))
                moved = [_plus(w, 1 / schedule.buffer, change) for w, change in zip(now, changes, strict=True)]
        return _state(self._server.update(state.server, unflatten(moved, layout), version + 1), version + 1)

    def _uplinked(self, record: Record) -> Record:
        return Record(**{name: getattr(record, name) for name in self._method.uplink})


def arranged(record: Record, layout: Layout) -> Sequence[Tensor]:
    """Its tensors in the order of `layout`: a reply lists parameters before buffers, and a model need not."""
    tensors, own = flatten(record)
    if own == layout:
        return tensors
    named = dict(zip(paths(own), tensors, strict=True))
    wanted = paths(layout)
    if odd := sorted(named.keys() ^ set(wanted)):
        raise TypeError(f"the server's state, its messages and the replies must all have {odd[0]!r}, or none of them")
    return [named[path] for path in wanted]


def _state(server: Record, version: int) -> Record:
    return Record(server=server, version=torch.tensor(version), waiting=torch.tensor(0), changes=Record())


def _minus(a: Tensor, b: Tensor) -> Tensor:
    return a - b if a.is_floating_point() else a.double() - b.double()


def _plus(tensor: Tensor, factor: float, change: Tensor) -> Tensor:
    moved = torch.add(tensor, change, alpha=factor)
    return moved if tensor.is_floating_point() else moved.round().to(tensor.dtype)
