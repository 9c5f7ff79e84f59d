"""The edges' and the cloud's sides of the tiered schedule. They know no clock and keep no state.

In a cloud round an edge calls `begin`, then `downlink` and `take` for each number in `inner_rounds`, and passes its
state's `partial` up. The cloud calls `update` with the edges' partials.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tailorfed.clients.contract import Downlink
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.schedules import Tiered
from tailorfed.core.tree import Tree, flatten, leaves, unflatten
from tailorfed.core.uplink import Mean, Sum
from tailorfed.engine.server import MethodServer


class Tiers:
    """An edge's state is a record of `server`, its copy of the method's state, and `partial`, a record of

    replies   the uplink's fields: each Mean as of the last inner round that had replies, each Sum over all of them
    clients   how many clients are behind those means; 0 while nobody has replied
    rows      and how many training rows
    """

    def __init__(self, plan: Plan) -> None:
        assert isinstance(plan.schedule, Tiered)
        self._edge_rounds = plan.schedule.edge_rounds
        self._uplink = plan.method.uplink
        self._server = MethodServer(plan)

    def inner_rounds(self, round: int) -> range:
        """Inner rounds count on from one cloud round to the next. Clients and the method know only these numbers."""
        return range((round - 1) * self._edge_rounds + 1, round * self._edge_rounds + 1)

    def begin(self, server: Record) -> Record:
        return Record(server=server, partial=_partial(Record(), 0, 0))

    def downlink(self, edge: Record, inner_round: int) -> Downlink:
        return self._server.downlink(edge.server, inner_round)

    def take(self, edge: Record, replies: Record, clients: int, rows: int, inner_round: int) -> Record:
        """`replies` is `Replies.combined()` of so many clients and rows. Skip an inner round that had none."""
        passed = replies
        if edge.partial.clients:
            sums = [name for name, rule in self._uplink.items() if isinstance(rule, Sum)]
            both = (edge.partial.replies, replies)
            passed = replies.but(**{name: _sum([getattr(own, name) for own in both], [1, 1]) for name in sums})
        is_last = inner_round % self._edge_rounds == 0  # whose update is the cloud's to make
        server = edge.server if is_last else self._server.update(edge.server, replies, inner_round)
        return Record(server=server, partial=_partial(passed, clients, rows))

    def update(self, server: Record, partials: Sequence[Record], round: int) -> Record:
        """The cloud's state after `round`. Give the partials in a fixed order, since that decides the rounding."""
        partials = [partial for partial in partials if partial.clients]
        if not partials:
            return server
        fields = {}
        for name, rule in self._uplink.items():
            weights = [1.0] * len(partials)
            if isinstance(rule, Mean):
                counts = [int(partial.rows if rule.weighted else partial.clients) for partial in partials]
                weights = [count / sum(counts) for count in counts]
            fields[name] = _sum([getattr(partial.replies, name) for partial in partials], weights)
        return self._server.update(server, Record(**fields), self.inner_rounds(round)[-1])


def _partial(replies: Record, clients: int, rows: int) -> Record:
    return Record(replies=replies, clients=torch.tensor(clients), rows=torch.tensor(rows))


def _sum(trees: Sequence[Tree], weights: Sequence[float]) -> Tree:
    totals = []
    for column in zip(*map(leaves, trees), strict=True):
        total = torch.zeros_like(column[0], dtype=torch.float64)
        for tensor, weight in zip(column, weights, strict=True):
            total.add_(tensor, alpha=weight)
        totals.append((total if column[0].is_floating_point() else total.round()).to(column[0].dtype))
    return unflatten(totals, flatten(trees[0]).layout)
