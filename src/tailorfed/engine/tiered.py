"""The tiered schedule in a simulation: every edge runs its rounds on its own time, and the cloud waits for all."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailorfed.core.tree import size_in_bytes
from tailorfed.engine.rounds import Rounds
from tailorfed.engine.tiers import Tiers


class ThroughEdges(Rounds):
    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        plan = self._plan
        tally = self._tally
        tiers = Tiers(self._plan)
        sizes = self._federation.train.sizes
        assert tally and plan.profiles and plan.edge_of is not None
        server = self._checkpoint.server(self.progress.turn)
        numbers, first_clients = np.unique(plan.edge_of, return_index=True)
        links = [plan.profiles[client].edge_machine for client in first_clients]
        edges = [tiers.begin(server) for _ in links]
        down = size_in_bytes(server)
        times = [tally.seconds + link.exchanging(down, 0, trips=0.5) for link in links]
        with self._next_round() as round:
            for turn in tiers.inner_rounds(round):
                for at, number in enumerate(numbers):
                    downlink = tiers.downlink(edges[at], turn)
                    replies, times[at] = self._exchange(turn, downlink, times[at], cohort, plan.edge_of == number)
                    if replies:
                        behind = len(replies.clients), int(sizes[replies.clients].sum())
                        edges[at] = tiers.take(edges[at], replies.combined(), *behind, turn)
                self.progress.turn = turn
            self._checkpoint.put_server(turn, tiers.update(server, [edge.partial for edge in edges], round))
            ups = [size_in_bytes(edge.partial.replies) for edge in edges]
            tally.cloud_bytes += down * len(edges) + sum(ups)
            tally.seconds = max(
                time + link.exchanging(0, up, trips=0.5) for time, link, up in zip(times, links, ups, strict=True)
            )
