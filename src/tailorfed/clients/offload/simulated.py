"""Offloading in a simulation, with the edges in this process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tailorfed.clients.offload.device import OffloadingExecutor
from tailorfed.clients.offload.edge import EdgeLayers
from tailorfed.core.contract.capabilities import Offloading, capability
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.stack import Stack
from tailorfed.execute.job import Executor, Job
from tailorfed.models.offloading.placement import EVERYTHING, NONE, memory_bytes, place_all


def with_edges(executor: Executor, plan: Plan, clients: Sequence[str]) -> Executor:
    """The reference executor really runs the protocol. The fast one gets the same weights by training unsplit."""
    if executor.stacks_clients or not capability(plan.method, Offloading):
        return executor
    return _WithEdges(executor, plan, clients)


class _WithEdges:
    stacks_clients = False

    def __init__(self, inner: Executor, plan: Plan, clients: Sequence[str]) -> None:
        self._inner = inner
        self.scoring_rows = inner.scoring_rows
        self.fallbacks = inner.fallbacks
        placements = place_all(plan, clients)
        distinct = {placement.name: placement for placement in placements if placement.name != NONE}
        # Jobs run one at a time and leave nothing behind, so devices that are placed alike can share a pair.
        pairs = {
            name: OffloadingExecutor(inner, placement, EdgeLayers(plan).handle) for name, placement in distinct.items()
        }
        self._executors = [pairs.get(placement.name, inner) for placement in placements]

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        return [(self._executors[job.clients[0]] if job.clients else self._inner).run([job])[0] for job in jobs]

    def close(self) -> None:
        self._inner.close()


def placement_notes(plan: Plan, clients: Sequence[str]) -> list[str]:
    """Returns sentences on who offloads what, and on who has too little memory all the same."""
    if not capability(plan.method, Offloading):
        return []
    placements = place_all(plan, clients)
    notes = []
    counts = Counter(placement.name for placement in placements)
    if counts.keys() != {NONE}:
        words = {NONE: "nothing", EVERYTHING: "everything"}
        parts = [f"{words.get(name, f'all after {name!r}')} ({count:,})" for name, count in counts.most_common()]
        notes.append(f"Devices by what they offload: {', '.join(parts)}.")
    needs = {
        name: memory_bytes(plan, placement) / 1e6
        for name, placement in {placement.name: placement for placement in placements}.items()
    }
    pairs = zip(placements, plan.profiles or (), strict=False)
    if over := [needs[placement.name] for placement, profile in pairs if needs[placement.name] > profile.memory_mb]:
        notes.append(
            f"For {len(over):,} of the devices, training needs more memory than the profile has: up to "
            f"{max(over):.3g} MB. The simulation trains them all the same."
        )
    return notes
