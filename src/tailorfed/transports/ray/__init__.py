"""Clients on the actors of a Ray cluster. Ray is optional, so nothing imports it until `start_ray` has found it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Protocol

import torch

from tailorfed.clients.client_data import PublicRows
from tailorfed.clients.contract import ClientFactory
from tailorfed.core.planning.plan import Plan
from tailorfed.data.federation import Federation
from tailorfed.errors import InputError
from tailorfed.store.checkpoint import MethodCheckpoint
from tailorfed.transports.ray.connection import connected

if TYPE_CHECKING:
    from tailorfed.transports.ray.client import RayClient


class RemoteClients(Protocol):
    """Opens one method's client on the actors, as a context manager. The arguments are those of `RayClient`."""

    def __call__(
        self,
        plan: Plan,
        federation: Federation,
        public: PublicRows | None,
        checkpoint: MethodCheckpoint,
        factory: ClientFactory = ...,
    ) -> AbstractContextManager[RayClient]: ...


@contextmanager
def start_ray(
    plans: Sequence[Plan], address: str | None, workers: int | None, executor: str, device: str, threads: int | None
) -> Iterator[RemoteClients]:
    """Starts Ray for a whole run, whose methods share the same actors. Entering refuses what Ray cannot run."""
    if torch.device(device).index:
        raise InputError(f"With --runtime ray, Ray chooses each worker's GPU. Use --device cuda, not {device}.")
    clients = plans[0].problem.clients
    threads = threads or 1
    with connected(address, cpus=min(workers, clients) * threads if workers else None):
        from tailorfed.transports.ray.actor_pool import ActorPool
        from tailorfed.transports.ray.client import RayClient
        from tailorfed.transports.ray.payloads import pack_plan

        for plan in plans:
            pack_plan(plan)
        with closing(ActorPool(workers, clients, executor, device, threads)) as pool:
            yield lambda *arguments, **options: closing(RayClient(pool, *arguments, **options))
