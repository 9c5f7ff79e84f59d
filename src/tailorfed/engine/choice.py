"""The simulation of a plan's schedule."""

from __future__ import annotations

from tailorfed.clients.client_data import PublicRows, hold
from tailorfed.clients.contract import Client
from tailorfed.clients.diagnostics import shows_clients
from tailorfed.core.plan import Plan
from tailorfed.core.schedules import Asynchronous, Tiered
from tailorfed.data.federation import Federation
from tailorfed.engine.asynchronous import AsTheyArrive
from tailorfed.engine.pooled import Pooled
from tailorfed.engine.rounds import Rounds
from tailorfed.engine.synchronous import Synchronous
from tailorfed.engine.tiered import ThroughEdges
from tailorfed.store.checkpoint import Checkpoint

_KINDS: dict[type, type[Rounds]] = {Asynchronous: AsTheyArrive, Tiered: ThroughEdges, type(None): Synchronous}


def start_schedule(
    plan: Plan,
    federation: Federation,
    public: PublicRows | None,
    runtime: Client,
    checkpoint: Checkpoint,
    metric: str,
    device: str = "cpu",
) -> Rounds:
    client_data = hold(federation, public, device) if plan.profiles is not None or shows_clients(plan.method) else None
    kind = Pooled if plan.method.needs_pooled else _KINDS[type(plan.schedule)]
    return kind(plan, federation, runtime, checkpoint, metric, client_data=client_data)
