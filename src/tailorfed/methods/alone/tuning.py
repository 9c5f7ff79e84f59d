"""`local` beside named methods: each client trains the network at a few step sizes, on inputs that it scales itself.

Its validation rows choose among them whenever it is scored.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from tailorfed.clients.client_data import ClientData, Split
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.faults import DivergedError, method_error
from tailorfed.clients.gradient.copies import Copies
from tailorfed.clients.passing import KeepsStates, reply_nothing
from tailorfed.core.architecture import Architecture
from tailorfed.core.batch import Examples
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.tree import flatten
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights
from tailorfed.execute.job import Executor
from tailorfed.methods.local import Local
from tailorfed.methods.step_sizes import PACES
from tailorfed.models.blend import OneOf
from tailorfed.models.rescaling import input_folder

_DOUBT = 0.5  # standard errors by which another option must beat the first
_WIDEST = 10  # standard deviations that an input's range may span; a rarely set one is scaled by its range


class _Network:
    """One architecture, and the clients' rows as it takes them."""

    def __init__(self, plan: Plan, model: Architecture, client_data: ClientData, executor: Executor) -> None:
        assert isinstance(plan.method, Local)
        self._folder = input_folder(model) if plan.method.own_scaling and model.reads_table else None
        if self._folder:
            self._scalings = [self._scaling(client_data, client) for client in range(len(client_data.clients))]
            train, val, test = map(self._scaled, (client_data.train, client_data.val, client_data.test))
            client_data = replace(client_data, train=train, val=val, test=test)
        self.copies = Copies(plan, model, client_data, executor)

    def weights(self, client: int, vector: Tensor) -> Weights:
        """For inputs as they were before the client scaled them."""
        weights = self.copies.weights(vector)
        return self._folder.fold(weights, *self._scalings[client]) if self._folder else weights

    def _scaling(self, client_data: ClientData, client: int) -> tuple[Tensor, Tensor]:
        """Each input's center and scale. Indicators stay as they are."""
        x = torch.cat([client_data.train.of(client).x, client_data.val.of(client).x])
        if not len(x):
            return x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
        is_number = ((x != 0) & (x != 1)).any(dim=0)
        extent = x.amax(dim=0) - x.amin(dim=0)
        scale = torch.where(is_number & (extent > 0), x.std(dim=0, correction=0).maximum(extent / _WIDEST), 1)
        return x.mean(dim=0) * is_number * bool(self._folder and self._folder.centers), scale

    def _scaled(self, split: Split) -> Split:
        x = split.examples.x.clone()
        for start, size, (center, scale) in zip(split.starts, split.sizes, self._scalings, strict=True):
            x[start : start + size] = (x[start : start + size] - center) / scale
        return replace(split, examples=Examples(x, split.examples.y))


class LocalTuningClient(KeepsStates):
    """An option is a network at a step size. A state has, for each network, its weights [step sizes, weights]."""

    def __init__(self, plan: Plan, client_data: ClientData, states: States, executor: Executor) -> None:
        super().__init__(plan, client_data, states, executor)
        assert isinstance(plan.method, Local)
        self._rates = plan.training.lr * np.array(PACES if plan.method.tune else PACES[:1])
        self._networks = [
            [
                _Network(plan, own, client_data, executor)
                for own in (model.options if isinstance(model, OneOf) else [model])
            ]
            for model in plan.models
        ]

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        for wave, networks, states in self._waves(clients, round - 1):
            lanes = wave.repeat(len(self._rates))
            rates = np.tile(self._rates, len(wave))
            pairs = zip(networks, states, strict=True)
            states = [network.copies.trained(round, lanes, vectors, rates) for network, vectors in pairs]
            for client in wave[~self._are_finite(networks, states).any(axis=1)][:1]:
                raise method_error(self._plan.method.name, self._client_data.clients[client], round, DivergedError())
            for client, *own in zip(wave.tolist(), *(own.split(len(self._rates)) for own in states), strict=True):
                state = Record(**{f"n{number}": vectors.clone() for number, vectors in enumerate(own)})
                self._states.put(client, round, flatten(state))
        return reply_nothing(senders, self._client_data, into)

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        found: dict[HeldOut, dict[int, np.ndarray]] = {"val": {}, "test": {}}
        paces = len(self._rates)
        for wave, networks, states in self._waves(clients, round):
            lanes = wave.repeat(paces)
            are_finite = self._are_finite(networks, states)
            pairs = list(zip(networks, states, strict=True))
            outputs = [network.copies.outputs(lanes, vectors, "val") for network, vectors in pairs]
            chosen = np.zeros(len(wave), np.int64)
            for at, client in enumerate(wave.tolist()):
                each = np.stack([own[lane] for own in outputs for lane in range(at * paces, (at + 1) * paces)])
                chosen[at], found["val"][client] = self._choose(client, each, are_finite[at])
            if sink or "test" in splits:
                for number, (network, vectors) in enumerate(pairs):
                    users = np.flatnonzero(chosen // paces == number)
                    final = vectors[users * paces + chosen[users] % paces]
                    found["test"] |= zip(
                        wave[users].tolist(), network.copies.outputs(wave[users], final, "test"), strict=True
                    )
                    if sink:
                        for client, vector in zip(wave[users].tolist(), final, strict=True):
                            model = self._plan.models[self._plan.model_of[client]]
                            weights = network.weights(client, vector)
                            sink(client, model.using(number, weights) if isinstance(model, OneOf) else weights)
        return [self._joined(round, clients, found[split]) for split in splits]

    def _joined(self, round: int, clients: Sequence[int], outputs: dict[int, np.ndarray]) -> np.ndarray:
        for client in [client for client in clients if not np.isfinite(outputs[client]).all()][:1]:
            cause = DivergedError("its predictions")
            raise method_error(self._plan.method.name, self._client_data.clients[client], round, cause)
        nothing = np.zeros((0, self._plan.problem.outputs), np.float32)
        return np.concatenate([nothing, *(outputs[client] for client in clients)])

    def _choose(self, client: int, outputs: np.ndarray, is_open: np.ndarray) -> tuple[int, np.ndarray]:
        """The client's option, from their `outputs` [options, rows, outputs] on its validation rows.

        Each of those rows gets the outputs of the option that the other people's rows choose, so as not to flatter.
        """
        is_finite = is_open & np.isfinite(outputs).all(axis=(1, 2))
        options = np.flatnonzero(is_finite if is_finite.any() else is_open)
        val = self._client_data.val
        if len(options) == 1 or not val.sizes[client] or not is_finite.any():
            return options[0], outputs[options[0]]
        y = val.of(client).y.numpy(force=True)
        each = outputs[options].astype(np.float64)
        if self._plan.problem.task == "classification":
            losses = np.square(softmax(each, axis=2) - (y[:, None] == np.arange(each.shape[2]))).sum(axis=2)
        else:
            losses = np.square(each[:, :, 0] - y)
        people = np.arange(len(y))
        if val.people is not None:
            people = np.unique(val.people[val.starts[client] :][: len(y)], return_inverse=True)[1]
        extra = np.stack([np.bincount(people, own) for own in losses - losses[0]])
        total = extra.sum(axis=1, keepdims=True)
        squares = np.square(extra).sum(axis=1, keepdims=True)
        without = (total - extra + _DOUBT * np.sqrt((squares - np.square(extra)).clip(0))).argmin(axis=0)
        chosen = options[(total + _DOUBT * np.sqrt(squares)).argmin()]
        return chosen, outputs[options[without[people]], np.arange(len(y))]

    def _are_finite(self, networks: Sequence[_Network], states: Sequence[Tensor]) -> np.ndarray:
        """[clients, options]."""
        pairs = zip(networks, states, strict=True)
        return np.hstack([network.copies.are_finite(own).reshape(-1, len(self._rates)) for network, own in pairs])

    def _waves(self, clients: Sequence[int], round: int) -> Iterator[tuple[np.ndarray, list[_Network], list[Tensor]]]:
        """A few clients with the same model, and each network's weights for them, [clients x step sizes, weights]."""
        asked = np.asarray(clients, np.int64)
        for model, networks in enumerate(self._networks):
            alike = asked[self._plan.model_of[asked] == model]
            first = [network.copies.packing.first.expand(len(self._rates), -1) for network in networks]
            at_once = max(networks[0].copies.at_once // len(self._rates), 1)
            for start in range(0, len(alike), at_once):
                wave = alike[start : start + at_once]
                stored = [self._states.get_flat(client, round) for client in wave.tolist()]
                each = [state.tensors if state and state.tensors else first for state in stored]
                yield wave, networks, [torch.cat(own) for own in zip(*each, strict=True)]
