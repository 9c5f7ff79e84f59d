"""What runs on the cluster: a shard's rows, and for each method an ordinary client with its states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tailorfed.clients.client_data import PublicRows, to_client_data
from tailorfed.clients.contract import Client, ClientSetup, Downlink, FitRequest, PredictRequest, Workload
from tailorfed.clients.faults import RUN_STOPPING_ERRORS, MethodError
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import map_leaves, size_in_bytes
from tailorfed.core.tensors.weights import Weights
from tailorfed.data.federation import Federation
from tailorfed.execute.choice import start_executor
from tailorfed.store.checkpoint import Checkpoint, MethodCheckpoint
from tailorfed.transports.ray.payloads import pack, unpack, unpack_plan

Version = tuple[int, int, Record]  # a client, a round, and its state after that round


class Call(NamedTuple):
    """A call of one of `Shard`'s methods."""

    action: str
    payload: bytes  # its arguments
    shared: Any = None  # an object reference to a payload with one more argument, which every actor gets


class RemoteDownlink(NamedTuple):
    """What travels in place of a request's downlink: the fields that differ by client, stacked."""

    clients: list[int]
    each: Record

    def with_shared(self, shared: Record) -> Downlink:
        row_of = {client: row for row, client in enumerate(self.clients)}

        def select(clients: Sequence[int]) -> Record:
            rows = [row_of[client] for client in clients]
            return map_leaves(lambda stacked: stacked[rows], self.each)

        return Downlink(shared, select)


class _Served(NamedTuple):
    client: Client
    states: Checkpoint
    resources: ExitStack


class Shard:
    """The actor. `key` names one of the clients that are open, and `kept` is the round whose states are kept."""

    def __init__(self, executor: str, device: str, threads: int) -> None:
        self._executor = executor
        self._device = device
        self._threads = threads
        self._served: dict[int, _Served] = {}

    def perform(self, action: str, payload: bytes, shared: bytes | None) -> bytes:
        """Returns the packed result, or an error that the driver is to raise as if it were its own."""
        try:
            arguments = list(unpack(payload))
            if shared is not None:
                arguments.append(unpack(shared))
            return pack(getattr(self, action)(*arguments))
        except (*RUN_STOPPING_ERRORS, MethodError) as error:
            return pack(error)

    def ready(self) -> None:
        """Answers once the process has started."""

    def hold(self, federation: Federation) -> None:
        self._federation = federation

    def open(self, key: int, packed_plan: bytes, public: PublicRows | None, kept: int, open_keys: list[int]) -> None:
        """Makes a method's client, and frees those that the driver has closed."""
        for other in reversed(list(self._served)):
            if other not in open_keys:
                self._served.pop(other).resources.close()
        plan, factory = unpack_plan(packed_plan)
        resources = ExitStack()
        states = resources.enter_context(closing(Checkpoint(None, self._device)))
        states.keep(kept)
        executor = resources.enter_context(start_executor(self._executor, self._device, self._threads))
        setup = ClientSetup(plan, to_client_data(self._federation, public, self._device), states, executor)
        self._served[key] = _Served(factory(setup), states, resources)

    def load(self, key: int, versions: Sequence[Version]) -> None:
        for version in versions:
            self._served[key].states.put(*version)

    def serve(
        self, key: int, kept: int, action: str, request: Any, arguments: Sequence[Any], shared: Record
    ) -> tuple[Any, list[str]]:
        """Returns the answer to one request, and the client's fallbacks."""
        client = self._keeping(key, kept).client
        request = replace(request, downlink=request.downlink.with_shared(shared))
        return _ACTIONS[action](client, request, *arguments), client.fallbacks

    def changes(
        self, key: int, kept: int, since: int, clients: list[int], most_bytes: int
    ) -> tuple[list[Version], int]:
        return read_versions(self._keeping(key, kept).states, clients, since, most_bytes)

    def _keeping(self, key: int, kept: int) -> _Served:
        served = self._served[key]
        if kept != served.states.kept_round:
            served.states.keep(kept)
        return served


def _predict(client: Client, request: PredictRequest, with_models: bool) -> tuple[list[np.ndarray], dict[int, Weights]]:
    models: dict[int, Weights] = {}
    return client.predict(replace(request, sink=models.__setitem__ if with_models else None)), models


def _count_work(
    client: Client, request: FitRequest, per_row: dict[str, float]
) -> tuple[dict[int, Workload], dict[str, float]]:
    return client.count_work(request, per_row), per_row


_ACTIONS: dict[str, Callable[..., Any]] = {
    "summarize": lambda client, request: client.summarize(request),
    "fit": lambda client, request: client.fit(request),
    "predict": _predict,
    "count_work": _count_work,
}


def read_versions(
    states: MethodCheckpoint, clients: Sequence[int], since: int, most_bytes: int
) -> tuple[list[Version], int]:
    """Returns the states newer than round `since` of as many of the first clients as fit, and how many that is."""
    versions: list[Version] = []
    size = 0
    for done, client in enumerate(clients):
        if size >= most_bytes:
            return versions, done
        for round in states.rounds_of(client):
            if round > since and (state := states.get(client, round)) is not None:
                versions.append((client, round, state))
                size += size_in_bytes(state)
    return versions, len(clients)
