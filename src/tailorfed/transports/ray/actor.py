"""What runs on the cluster: a shard's rows and states, and the `Worker` that trains them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import PublicRows, hold
from tailorfed.clients.contract import ClientSetup, Downlink, FitRequest, HeldOut, PredictRequest
from tailorfed.clients.faults import NOT_THE_METHODS, MethodError
from tailorfed.core.record import Record
from tailorfed.core.tree import map_leaves, size_in_bytes
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights
from tailorfed.data.federation import Federation
from tailorfed.execute.choice import start_executor
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.transports.ray.payloads import pack, unpack, unpack_plan

Version = tuple[int, int, Record]  # a client, a round, and its state after that round


class Request(NamedTuple):
    """A call of one of `Shard`'s methods."""

    action: str
    payload: bytes  # its arguments
    shared: Any = None  # an object reference to a parcel with one more, which every actor gets


class Shard:
    def __init__(self, executor: str, device: str, threads: int) -> None:
        self._executor = executor
        self._device = device
        self._threads = threads
        self._open = ExitStack()

    def perform(self, action: str, payload: bytes, shared: bytes | None) -> bytes:
        """The result, or an error that the driver is to raise as if it were its own."""
        try:
            return pack(getattr(self, action)(*unpack(payload), *([] if shared is None else [unpack(shared)])))
        except (*NOT_THE_METHODS, MethodError) as error:
            return pack(error)

    def ready(self) -> None:
        """Answers once the process has started."""

    def hold(self, federation: Federation, public: PublicRows | None) -> None:
        self._client_data = hold(federation, public, self._device)

    def begin(self, plan: bytes, kept: int) -> None:
        """Forget the method before, and take up this one."""
        self._open.close()
        self._states = self._open.enter_context(closing(Checkpoint(None, self._device)))
        self._states.keep(kept)
        executor = self._open.enter_context(start_executor(self._executor, self._device, self._threads))
        self._worker = make_client(ClientSetup(unpack_plan(plan), self._client_data, self._states, executor))

    def load(self, versions: Sequence[Version]) -> None:
        for version in versions:
            self._states.put(*version)

    def train(
        self,
        kept: int,
        round: int,
        clients: list[int],
        senders: list[int],
        into: Replies | None,
        each: Record,
        shared: Record,
    ) -> tuple[Replies, list[str]]:
        self._keep(kept)
        replies = self._worker.fit(FitRequest(round, clients, senders, _downlink(shared, each, clients), into))
        return replies, self._worker.fallbacks

    def score(
        self,
        kept: int,
        round: int,
        clients: list[int],
        splits: Sequence[HeldOut],
        with_models: bool,
        each: Record,
        shared: Record,
    ) -> tuple[list[np.ndarray], dict[int, Weights], list[str]]:
        self._keep(kept)
        models: dict[int, Weights] = {}
        sink = models.__setitem__ if with_models else None
        outputs = self._worker.predict(PredictRequest(round, clients, _downlink(shared, each, clients), splits, sink))
        return outputs, models, self._worker.fallbacks

    def changes(self, kept: int, since: int, clients: list[int], most_bytes: int) -> tuple[list[Version], int]:
        self._keep(kept)
        self._worker.flush()
        return read_versions(self._states, clients, since, most_bytes)

    def _keep(self, kept: int) -> None:
        if kept != self._states.kept_round:
            self._worker.keep(kept)


def read_versions(states: Checkpoint, clients: Sequence[int], since: int, most_bytes: int) -> tuple[list[Version], int]:
    """States newer than round `since`, for as many of the first clients as fit; and how many clients that is."""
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


def _downlink(shared: Record, each: Record, clients: Sequence[int]) -> Downlink:
    row_of = {client: row for row, client in enumerate(clients)}

    def select(some: Sequence[int]) -> Record:
        rows = [row_of[client] for client in some]
        return map_leaves(lambda stacked: stacked[rows], each)

    return Downlink(shared, select)
