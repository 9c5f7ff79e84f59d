"""The driver's side of one method's clients on Ray.

The driver's checkpoint has every client's state as of the last flush, and the requests that changed states since then
are logged. Training is deterministic, so the two together bring a new actor to exactly where a dead one was.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import PublicRows, to_client_data
from tailorfed.clients.contract import (
    Client,
    ClientFactory,
    ClientSetup,
    Downlink,
    FitRequest,
    PredictRequest,
    SummaryRequest,
    Workload,
)
from tailorfed.clients.faults import method_error
from tailorfed.core.contract.uplink import Replies
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.tree import size_in_bytes
from tailorfed.data.federation import Federation
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.store.checkpoint import MethodCheckpoint
from tailorfed.transports.ray.actor import Call, RemoteDownlink, read_versions
from tailorfed.transports.ray.actor_pool import ActorPool
from tailorfed.transports.ray.payloads import PIECE_BYTES, pack, pack_plan, unpack

_LOG_BYTES = 128 * 2**20  # a longer log is cut by a flush


class RayClient(Client):
    """Divides each request among the actors, which each run an ordinary client, and joins their answers.

    It scores on the driver, from the actors' outputs, so that a metric such as AUC is the same as without Ray.

    Args:
        pool: The actors. Clients that are open at the same time must have the same `federation`.
        plan: The method's plan.
        federation: All clients' rows.
        public: The public rows, if the method has any.
        checkpoint: Where the clients' states start from, and where `flush` puts them.
        factory: Makes the client on each actor. It must be possible to pickle.
    """

    def __init__(
        self,
        pool: ActorPool,
        plan: Plan,
        federation: Federation,
        public: PublicRows | None,
        checkpoint: MethodCheckpoint,
        factory: ClientFactory = make_client,
    ) -> None:
        super().__init__(ClientSetup(plan, to_client_data(federation, public), checkpoint, ReferenceExecutor()))
        self._pool = pool
        self._checkpoint = checkpoint
        self._packed_plan = pack_plan(plan, factory)
        self._piece_bytes = PIECE_BYTES // pool.size
        self._fallbacks: dict[str, None] = {}  # a set that keeps its order
        self._log: dict[int, list[Call]] = {shard: [] for shard in range(pool.size)}
        self._log_bytes = 0
        self._changed: set[int] = set()  # the clients whose states are newer than the checkpoint's
        self._flushed_round = -1
        self._kept_at_flush = checkpoint.kept_round
        self._public = public
        pool.hold(federation)
        self._key = pool.open(self._history)

    @property
    def fallbacks(self) -> list[str]:
        return list(self._fallbacks)

    def summarize(self, request: SummaryRequest) -> dict[int, Any]:
        parts = {
            shard: replace(request, questions={client: request.questions[client] for client in clients})
            for shard, clients in self._by_shard(request.questions).items()
        }
        answers: dict[int, Any] = {}
        for part in self._ask("summarize", parts, request.downlink, is_logged=True).values():
            answers |= part
        self._note_changes(request.turn, request.questions)
        return {client: answers[client] for client in request.questions}

    def fit(self, request: FitRequest) -> Replies:
        parts = self._ask("fit", self._divided(request), request.downlink, is_logged=True)
        replies = self.replies_for(request)
        for part in parts.values():
            try:
                replies.merge(part)
            except TypeError as error:
                name = self.data.clients[part.clients[0]]
                raise method_error(self.plan.method.name, name, request.turn, error) from error
        self._note_changes(request.turn, request.clients)
        return replies

    def count_work(self, request: FitRequest, per_row: dict[str, float]) -> dict[int, Workload]:
        work: dict[int, Workload] = {}
        for part, counted in self._ask("count_work", self._divided(request), request.downlink, per_row).values():
            work |= part
            per_row |= counted
        return work

    def _divided(self, request: FitRequest) -> dict[int, FitRequest]:
        """Largest clients come first, as without Ray, so that a fault of all clients names the same one."""
        sizes = self.data.train.sizes
        senders = set(request.senders)
        by_shard = self._by_shard(sorted(request.clients, key=lambda client: -sizes[client]))
        # Each actor adds to an empty copy, so that replies which `into` holds already are not counted again.
        into = None if request.into is None else request.into.empty_copy()
        return {
            shard: replace(request, clients=clients, senders=[one for one in clients if one in senders], into=into)
            for shard, clients in by_shard.items()
        }

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        client_bytes = size_in_bytes(request.downlink.each(request.clients[:1])) + 1
        if request.sink:
            client_bytes += max(size_in_bytes(model.initial) for model in self.plan.models)
        at_once = max(self._piece_bytes // client_bytes, 1)
        by_shard = self._by_shard(request.clients)
        order: list[int] = []
        pieces: list[list[np.ndarray]] = []
        for start in range(0, max(map(len, by_shard.values())), at_once):
            parts = {
                shard: replace(request, clients=clients[start : start + at_once], sink=None)
                for shard, clients in by_shard.items()
                if len(clients) > start
            }
            for shard, (outputs, models) in self._ask("predict", parts, request.downlink, bool(request.sink)).items():
                order += parts[shard].clients
                pieces.append(outputs)
                if request.sink:
                    for client, weights in models.items():
                        request.sink(client, weights)
        joined = []
        for split, outputs in zip(request.splits, zip(*pieces, strict=True), strict=True):
            owners = np.repeat(order, getattr(self.data, split).sizes[order])
            joined.append(np.concatenate(outputs)[np.argsort(owners, kind="stable")])
        return joined

    def keep(self, round: int) -> None:
        """Holds on to the states of this round. An actor hears of it with its next request."""
        self._checkpoint.keep(round)

    def flush(self) -> None:
        """Puts the clients' states into the checkpoint, which is about to be committed."""
        kept = self._checkpoint.kept_round
        waiting = self._by_shard(sorted(self._changed))
        # An actor that dies meanwhile starts again from the checkpoint, so that changes only once all is here.
        with tempfile.SpooledTemporaryFile(PIECE_BYTES) as staged:
            pieces = 0
            while waiting:
                calls = {
                    shard: Call("changes", pack((self._key, kept, self._flushed_round, clients, self._piece_bytes)))
                    for shard, clients in waiting.items()
                }
                for shard, (versions, done) in self._pool.ask(calls).items():
                    pickle.dump(pack(versions), staged)
                    pieces += 1
                    waiting[shard] = waiting[shard][done:]
                waiting = {shard: clients for shard, clients in waiting.items() if clients}
            staged.seek(0)
            for _ in range(pieces):
                for version in unpack(pickle.load(staged)):
                    self._checkpoint.put(*version)
        self._log = {shard: [] for shard in self._log}
        self._log_bytes = 0
        self._changed = set()
        self._kept_at_flush = kept

    def close(self) -> None:
        """Lets the actors forget this client."""
        self._pool.forget(self._key)

    def _ask(
        self, action: str, requests: Mapping[int, Any], downlink: Downlink, *arguments: Any, is_logged: bool = False
    ) -> dict[int, Any]:
        """Returns each shard's answer to its request. The message that all clients get is sent only once."""
        shared = pack(downlink.shared)
        reference = ray.put(shared)
        calls = {}
        for shard, request in requests.items():
            clients = list(request.questions if isinstance(request, SummaryRequest) else request.clients)
            sent = replace(request, downlink=RemoteDownlink(clients, downlink.each(clients)))
            payload = pack((self._key, self._checkpoint.kept_round, action, sent, arguments))
            calls[shard] = Call("serve", payload, reference)
        answers = {}
        for shard, (answer, fallbacks) in self._pool.ask(calls).items():
            answers[shard] = answer
            self._fallbacks |= dict.fromkeys(fallbacks)
        if is_logged:
            for shard, call in calls.items():
                self._log[shard].append(call)
            self._log_bytes += len(shared) + sum(len(call.payload) for call in calls.values())
        return answers

    def _note_changes(self, round: int, clients: Iterable[int]) -> None:
        if not self._changed:
            self._flushed_round = round - 1
        self._changed.update(clients)
        if self._log_bytes > _LOG_BYTES:
            self.flush()

    def _history(self, key: int, shard: int) -> Iterator[Call]:
        """Yields the calls that bring an actor with this shard's rows to where the client stands."""
        yield Call("open", pack((key, self._packed_plan, self._public, self._kept_at_flush, self._pool.open_keys)))
        waiting = np.flatnonzero(self._pool.shard_of == shard).tolist()
        while waiting:
            versions, done = read_versions(self._checkpoint, waiting, -1, self._piece_bytes)
            waiting = waiting[done:]
            if versions:
                yield Call("load", pack((key, versions)))
        yield from self._log[shard]

    def _by_shard(self, clients: Iterable[int]) -> dict[int, list[int]]:
        """Clients keep their order, and shards come in the order of their first clients."""
        members: dict[int, list[int]] = {}
        for client in clients:
            members.setdefault(int(self._pool.shard_of[client]), []).append(client)
        return members
