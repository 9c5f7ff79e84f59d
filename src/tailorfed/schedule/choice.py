"""The simulation of a plan's schedule."""

from __future__ import annotations

from tailorfed.core.plan import Plan
from tailorfed.core.schedules import Asynchronous, Tiered
from tailorfed.data.federation import Federation
from tailorfed.runtime.contract import Runtime
from tailorfed.runtime.holdings import PublicRows, hold
from tailorfed.runtime.portraits import shows_clients
from tailorfed.schedule.asynchronous import AsTheyArrive
from tailorfed.schedule.pooled import Pooled
from tailorfed.schedule.rounds import Rounds
from tailorfed.schedule.synchronous import Synchronous
from tailorfed.schedule.tiered import ThroughEdges
from tailorfed.store.checkpoint import Checkpoint

_KINDS: dict[type, type[Rounds]] = {Asynchronous: AsTheyArrive, Tiered: ThroughEdges, type(None): Synchronous}


def start_schedule(
    plan: Plan,
    federation: Federation,
    public: PublicRows | None,
    runtime: Runtime,
    checkpoint: Checkpoint,
    metric: str,
    device: str = "cpu",
) -> Rounds:
    holdings = hold(federation, public, device) if plan.profiles is not None or shows_clients(plan.method) else None
    kind = Pooled if plan.method.needs_pooled else _KINDS[type(plan.schedule)]
    return kind(plan, federation, runtime, checkpoint, metric, holdings=holdings)
