"""The actors of one run: starting them, asking them all at once, and replacing those that die."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import ray
from ray.exceptions import ActorUnschedulableError, ObjectLostError, OutOfMemoryError, RayActorError

from tailorfed.data.federation import Federation
from tailorfed.errors import InputError
from tailorfed.transports.ray.actor import Call, Shard
from tailorfed.transports.ray.payloads import pack, unpack
from tailorfed.transports.ray.shards import assign_shards, restricted

REPLACEMENTS = 2  # of one actor, for one request
START_SECONDS = 180
_READY = Call("ready", pack(()))
_LOSSES = (RayActorError, ActorUnschedulableError, ObjectLostError, OutOfMemoryError)

# From a client's key and a shard to the calls that bring a new actor with that shard's rows to where the old one was.
History = Callable[[int, int], Iterable[Call]]


class WorkerLostError(ConnectionError):
    """The cluster cannot go on. The run can, from its last checkpoint."""


class ActorPool:
    def __init__(self, workers: int | None, clients: int, executor: str, device: str, threads: int) -> None:
        self._gpus = int(device != "cpu")
        self._threads = threads
        self._arguments = (executor, device, threads)
        room = sum(self._room_on(node["Resources"]) for node in ray.nodes() if node["Alive"])
        self.size = min(workers or room, clients)
        if not 0 < self.size <= room:
            needs = "1 CPU" if threads == 1 else f"{threads} CPUs"
            if self._gpus:
                needs += " and a GPU"
            mend = "Lower --ray-workers" if room else "Change --threads or --device"
            raise InputError(f"Ray has room for {room} workers with {needs} each. {mend}, or add nodes.")
        self.shard_of = np.empty(0, np.int64)
        self._actors: dict[int, Any] = {}
        self._histories: dict[int, History] = {}  # of the clients that are open
        self._keys = itertools.count()
        self._federation: Federation | None = None

    def _room_on(self, resources: Mapping[str, float]) -> int:
        by_cpus = int(resources.get("CPU", 0) // self._threads)
        return min(by_cpus, int(resources.get("GPU", 0))) if self._gpus else by_cpus

    def hold(self, federation: Federation) -> None:
        """Gives each actor its clients' rows, unless it has them from the method before."""
        if self._federation is federation:
            return
        self._federation = federation
        self.shard_of = assign_shards(federation.train.sizes, self.size)
        if not self._actors:
            self._actors = {shard: self._start(self._threads) for shard in range(self.size)}
            self._await_start(list(self._actors))
        for shard in range(self.size):
            self._replay_or_replace(shard, [self._rows_of(shard)])

    @property
    def open_keys(self) -> list[int]:
        return list(self._histories)

    def open(self, history: History) -> int:
        """Starts a client on every actor, and returns its key."""
        key = next(self._keys)
        self._histories[key] = history
        for shard in range(self.size):  # one at a time, so that the driver holds only one call
            self._replay_or_replace(shard, history(key, shard))
        return key

    def forget(self, key: int) -> None:
        """The actors free this client when the next one opens."""
        del self._histories[key]

    def _replay_or_replace(self, shard: int, calls: Iterable[Call]) -> None:
        try:
            self._replay(shard, calls)
        except _LOSSES:
            self._ask_replacement(shard, _READY)

    def ask(self, calls: Mapping[int, Call]) -> dict[int, Any]:
        """Returns each shard's answer. Of several errors, the one that comes first in `calls` is raised."""
        pending = {shard: self._send(shard, call) for shard, call in calls.items()}
        answers = {}
        for shard, reference in pending.items():
            try:
                answers[shard] = _receive(reference)
            except _LOSSES:
                answers[shard] = self._ask_replacement(shard, calls[shard])
        return {shard: _unless_error(answer) for shard, answer in answers.items()}

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)
        self._actors = {}
        self._federation = None

    def _ask_replacement(self, shard: int, call: Call) -> Any:
        for _ in range(REPLACEMENTS):
            ray.kill(self._actors[shard])
            self._actors[shard] = self._start(cpus=0)  # if its node is gone, the others have no CPU to spare
            self._await_start([shard])
            try:
                self._replay(shard, [self._rows_of(shard)])
                for key, history in self._histories.items():
                    self._replay(shard, history(key, shard))
                return _receive(self._send(shard, call))
            except _LOSSES as error:
                loss = error
        raise WorkerLostError(
            f"a Ray worker died {REPLACEMENTS + 1} times over the same work ({type(loss).__name__}). Its node may be "
            f"short of memory, or the method or the model may crash its process"
        ) from loss

    def _replay(self, shard: int, calls: Iterable[Call]) -> None:
        for call in calls:
            _unless_error(_receive(self._send(shard, call)))

    def _start(self, cpus: int) -> Any:
        return ray.remote(num_cpus=cpus, num_gpus=self._gpus, scheduling_strategy="SPREAD")(Shard).remote(
            *self._arguments
        )

    def _await_start(self, shards: list[int]) -> None:
        started = [self._send(shard, _READY) for shard in shards]
        if ray.wait(started, num_returns=len(started), timeout=START_SECONDS)[1]:
            raise WorkerLostError(
                f"Ray found no place for a worker in {START_SECONDS} s. Free some CPUs, or lower --ray-workers"
            )

    def _rows_of(self, shard: int) -> Call:
        assert self._federation is not None
        return Call("hold", pack((restricted(self._federation, self.shard_of == shard),)))

    def _send(self, shard: int, call: Call) -> Any:
        return self._actors[shard].perform.remote(*call)


def _receive(reference: Any) -> Any:
    return unpack(ray.get(reference))


def _unless_error(answer: Any) -> Any:
    if isinstance(answer, BaseException):
        raise answer
    return answer
