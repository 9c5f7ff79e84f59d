"""Copies of one model for many clients, each with its own weights and step size, trained side by side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import HeldOut
from tailorfed.clients.gradient.client import GradientClient
from tailorfed.clients.gradient.groups import Caller, Group
from tailorfed.clients.gradient.packing import Packing
from tailorfed.clients.gradient.variants import SETTINGS_FIELD, Variants
from tailorfed.clients.passing import ReadOnlyStates
from tailorfed.core.architecture import Architecture
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.core.weights import Weights
from tailorfed.execute.job import Executor
from tailorfed.methods.fedavg import FedAvg


class Copies(GradientClient):
    """Weights go in and out as vectors, and nothing is stored. A copy that diverges raises no error.

    `clients` name a client for each vector. One may come several times.
    """

    def __init__(self, plan: Plan, model: Architecture, client_data: ClientData, executor: Executor) -> None:
        self._name = plan.method.name
        self._all = client_data
        method = Variants(method=FedAvg(), varied=("lr",))
        copying = Plan(method, (model,), plan.model_of, plan.training, plan.problem)
        super().__init__(copying, client_data, ReadOnlyStates(None), executor)
        self.like = next(tensor for tensor in model.initial.values() if tensor.is_floating_point()).new_zeros(())
        self.packing = Packing(model.initial, self.like)
        self.at_once = self._wave

    def hold(self, client_data: ClientData) -> None:
        self._all = client_data

    def trained(self, round: int, clients: np.ndarray, vectors: Tensor, rates: np.ndarray) -> Tensor:
        parts = []
        for caller, group in self._groups(round, clients, vectors, rates):
            for done in self._trained(caller, [group]):
                parts.append(self.packing.pack(done.records["reply"].fields()["shared"]))
        return torch.cat(parts) if parts else vectors

    def outputs(self, clients: np.ndarray, vectors: Tensor, split: HeldOut) -> list[np.ndarray]:
        """Of each copy, on its client's rows."""
        found = []
        for caller, group in self._groups(0, clients, vectors, np.zeros(len(clients))):
            held = getattr(caller.client_data, split)
            ends = np.cumsum(held.sizes)
            values = self.like.new_zeros(int(ends[-1]), self._plan.problem.outputs)
            self._predict_into(
                caller, self._personalized(caller, [group]), np.arange(len(ends)), [(held, values, ends)]
            )
            found += np.split(values.numpy(force=True), ends[:-1])
        return found

    def are_finite(self, vectors: Tensor) -> np.ndarray:
        return vectors.isfinite().all(dim=1).numpy(force=True)

    def weights(self, vector: Tensor) -> Weights:
        return self.packing.unpack(vector[None].clone()).row(0)

    def _groups(
        self, round: int, clients: np.ndarray, vectors: Tensor, rates: np.ndarray
    ) -> Iterator[tuple[Caller, Group]]:
        for start in range(0, len(clients), self._wave):
            wave = slice(start, start + self._wave)
            count = len(clients[wave])
            super().hold(only_clients(self._all, clients[wave]))
            self._keys = np.zeros(count, np.int64)
            settings = Record(**{SETTINGS_FIELD: Record(lr=self.like.new_tensor(rates[wave]))})
            fields = {"shared": self.packing.unpack(vectors[wave])} | Stack.along_first_axis(settings, count).fields()
            records = {"down": Stack.of_fields(fields, count), "state": Stack.shared(Record(personal=Weights()), count)}
            yield Caller(self._name, self._client_data, round), Group(list(range(count)), self._contexts[0], records)


def only_clients(client_data: ClientData, clients: np.ndarray) -> ClientData:
    splits = {name: getattr(client_data, name) for name in ("train", "val", "test")}
    chosen = {name: replace(own, starts=own.starts[clients], sizes=own.sizes[clients]) for name, own in splits.items()}
    return replace(client_data, clients=tuple(client_data.clients[client] for client in clients), **chosen)
