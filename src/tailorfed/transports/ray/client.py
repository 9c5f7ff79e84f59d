"""The driver's side of one method's training on Ray.

The driver's checkpoint has every client's state as of the last flush, and the requests to train since then are kept.
Training is deterministic, so the two together bring a new actor to exactly where a dead one was.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import ray

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import PublicRows, hold
from tailorfed.clients.contract import (
    Client,
    ClientSetup,
    EvaluateRequest,
    FitRequest,
    PredictRequest,
    Work,
)
from tailorfed.clients.faults import method_error
from tailorfed.core.plan import Plan
from tailorfed.core.tree import size_in_bytes
from tailorfed.core.uplink import Replies
from tailorfed.data.federation import Federation
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.transports.ray.actor import Request, read_versions
from tailorfed.transports.ray.actor_pool import ActorPool
from tailorfed.transports.ray.payloads import PIECE_BYTES, pack, pack_plan, unpack

_LOG_BYTES = 128 * 2**20  # a longer log is cut by a flush


class RayClient:
    def __init__(
        self, crew: ActorPool, plan: Plan, federation: Federation, public: PublicRows | None, checkpoint: Checkpoint
    ) -> None:
        self._crew = crew
        self._plan = plan
        self._federation = federation
        self._public = public
        self._checkpoint = checkpoint
        self._sizes = federation.train.sizes
        self._piece_bytes = PIECE_BYTES // crew.size
        self.fallbacks: list[str] = []
        self._log: dict[int, list[Request]] = {shard: [] for shard in range(crew.size)}
        self._log_bytes = 0
        self._trained: set[int] = set()  # since the last flush
        self._flushed_round = -1
        self._packed_plan = pack_plan(plan)
        self._kept_at_flush = checkpoint.kept_round
        crew.hold(federation, public)
        crew.brief(self._history)

    def fit(self, request: FitRequest) -> Replies:
        if not self._trained:
            self._flushed_round = request.round - 1
        shared = pack(request.downlink.shared)
        sending = set(request.senders)
        kept = self._checkpoint.kept_round
        reference = ray.put(shared)
        # In the order of a `Worker`, so that a fault of all request.clients names the same one as it does there.
        by_size = sorted(request.clients, key=lambda client: -self._sizes[client])
        requests = {}
        for shard, own in self._by_shard(by_size).items():
            arguments = (
                kept,
                request.round,
                own,
                [client for client in own if client in sending],
                request.into,
                request.downlink.each(own),
            )
            requests[shard] = Request("train", pack(arguments), reference)
        replies = request.into or Replies(self._plan.method.uplink)
        for shard, (part, fallbacks) in self._crew.ask(requests, self._history).items():
            self._note(fallbacks)
            self._log[shard].append(requests[shard])
            try:
                replies.merge(part)
            except TypeError as error:
                name = self._federation.clients[part.clients[0]]
                raise method_error(self._plan.method.name, name, request.round, error) from error
        self._trained.update(request.clients)
        self._log_bytes += len(shared) + sum(len(request.payload) for request in requests.values())
        if self._log_bytes > _LOG_BYTES:
            self.flush()
        return replies

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        model_bytes = max(size_in_bytes(model.initial) for model in self._plan.models) if request.sink else 0
        at_once = max(
            self._piece_bytes // (model_bytes + size_in_bytes(request.downlink.each(request.clients[:1])) + 1), 1
        )
        reference = ray.put(pack(request.downlink.shared))
        kept = self._checkpoint.kept_round
        members = self._by_shard(request.clients)
        scored: list[int] = []
        parts: list[list[np.ndarray]] = []
        for start in range(0, max(map(len, members.values())), at_once):
            pieces = {shard: piece for shard, own in members.items() if (piece := own[start : start + at_once])}
            requests = {
                shard: Request(
                    "score",
                    pack((kept, request.round, own, request.splits, bool(request.sink), request.downlink.each(own))),
                    reference,
                )
                for shard, own in pieces.items()
            }
            for shard, (outputs, models, fallbacks) in self._crew.ask(requests, self._history).items():
                self._note(fallbacks)
                scored += pieces[shard]
                parts.append(outputs)
                if request.sink:
                    for client, weights in models.items():
                        request.sink(client, weights)
        owners = [np.repeat(scored, getattr(self._federation, split).sizes[scored]) for split in request.splits]
        return [
            np.concatenate(outputs)[np.argsort(owner, kind="stable")]
            for owner, outputs in zip(owners, zip(*parts, strict=True), strict=True)
        ]

    def evaluate(self, request: EvaluateRequest) -> np.ndarray:
        (outputs,) = self.predict(PredictRequest(request.round, request.clients, request.downlink, [request.split]))
        rows = getattr(self._federation, request.split)
        return request.score(outputs, rows.y[np.isin(rows.owners, request.clients)], rows.sizes[request.clients])

    def count_work(self, request: FitRequest, per_row: dict[str, float]) -> dict[int, Work]:
        self.flush()  # the work is counted here, from the states in the checkpoint
        return self._counting_client.count_work(request, per_row)

    @cached_property
    def _counting_client(self) -> Client:
        data = hold(self._federation, self._public)
        return make_client(ClientSetup(self._plan, data, self._checkpoint, ReferenceExecutor()))

    def keep(self, round: int) -> None:
        self._checkpoint.keep(round)  # an actor hears of it with its next request

    def flush(self) -> None:
        kept = self._checkpoint.kept_round
        waiting = self._by_shard(sorted(self._trained))
        # An actor that dies meanwhile starts again from the checkpoint, so that changes only once all is here.
        with tempfile.SpooledTemporaryFile(PIECE_BYTES) as staged:
            pieces = 0
            while waiting:
                requests = {
                    shard: Request("changes", pack((kept, self._flushed_round, own, self._piece_bytes)))
                    for shard, own in waiting.items()
                }
                for shard, (versions, done) in self._crew.ask(requests, self._history).items():
                    pickle.dump(pack(versions), staged)
                    pieces = pieces + 1
                    waiting[shard] = waiting[shard][done:]
                waiting = {shard: own for shard, own in waiting.items() if own}
            staged.seek(0)
            for _ in range(pieces):
                for version in unpack(pickle.load(staged)):
                    self._checkpoint.put(*version)
        self._log = {shard: [] for shard in self._log}
        self._log_bytes = 0
        self._trained = set()
        self._kept_at_flush = kept

    def _history(self, shard: int) -> Iterator[Request]:
        yield Request("begin", pack((self._packed_plan, self._kept_at_flush)))
        waiting = np.flatnonzero(self._crew.shard_of == shard).tolist()
        while waiting:
            versions, done = read_versions(self._checkpoint, waiting, -1, self._piece_bytes)
            waiting = waiting[done:]
            if versions:
                yield Request("load", pack((versions,)))
        yield from self._log[shard]

    def _by_shard(self, clients: Iterable[int]) -> dict[int, list[int]]:
        """Clients keep their order, and shards come in that of their first clients."""
        members: dict[int, list[int]] = {}
        for client in clients:
            members.setdefault(int(self._crew.shard_of[client]), []).append(client)
        return members

    def _note(self, fallbacks: list[str]) -> None:
        self.fallbacks += [reason for reason in fallbacks if reason not in self.fallbacks]
