"""The streaming client, which is the same in a simulation, on Ray and in a team's member."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import (
    Client,
    ClientSetup,
    Downlink,
    FitRequest,
    PredictRequest,
    SummaryRequest,
    Workload,
)
from tailorfed.clients.gradient.client import wave_size
from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.uplink import Replies
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import Flat, flatten, leaves, unflatten
from tailorfed.core.tensors.weights import Weights
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.streams.client_state import ClientState
from tailorfed.streams.learner import Learner
from tailorfed.streams.plan import StreamPlan
from tailorfed.streams.remedies.executor import RemedyExecutor

Argument = TypeVar("Argument")
Answer = TypeVar("Answer")

_LATEST = sys.maxsize  # a stream keeps no earlier round


@dataclass(frozen=True)
class Question(Generic[Argument, Answer]):
    """Asks a client to call one of `Learner`'s methods, before the training of `round`."""

    round: int
    function: Callable[[Learner, Argument], Answer]
    argument: Argument


class StreamingClient(Client):
    """Predicts each client's new rows, applies the remedies, and trains through the method's ordinary client.

    A round has two requests. `summarize` with `Learner.observe` hands each client its new rows, which it predicts and
    keeps. `fit` then trains the clients that the schedule has chosen, on the rows that they keep.

    Args:
        stream_plan: The method with its remedies.
        setup: Its data has the clients' names and the public rows, and no rows of any client.
    """

    def __init__(self, stream_plan: StreamPlan, setup: ClientSetup) -> None:
        super().__init__(setup)
        plan = stream_plan.plan
        self._stream_plan = stream_plan
        self._step_remedies = stream_plan.step_remedies
        self._contexts = [StepContext(model, plan.training, plan.problem) for model in stream_plan.models]
        self._no_rows = self.data.train.of(0)
        self._wave_size = wave_size(plan)
        self._wave = _Wave(self.data)
        executor = setup.executor
        if self._step_remedies:
            executor = RemedyExecutor(executor, self._step_remedies, stream_plan.models[0])
        self._inner = make_client(ClientSetup(plan, self._wave, self._wave, executor))

    def summarize(self, request: SummaryRequest) -> dict[int, Any]:
        """Answers each client's `Question`, and stores the state that this leaves."""
        answers = {}
        for states in self._waves(list(request.questions)):
            questions: dict[int, Question[Any, Any]] = {client: request.questions[client] for client in states}
            contexts = {client: self._context(client, question.round) for client, question in questions.items()}
            inputs = {client: self._step_inputs(states[client], contexts[client], {}) for client in states}
            models: dict[int, Weights] = {}
            downlink = self._with_step_inputs(request.downlink, inputs)
            self._inner.predict(PredictRequest(request.turn - 1, list(states), downlink, [], models.__setitem__))
            for client, question in questions.items():
                learner = Learner(self._stream_plan, states[client], models[client], contexts[client])
                answers[client] = question.function(learner, question.argument)
            self._store(states, request.turn)
        return answers

    def fit(self, request: FitRequest) -> Replies:
        replies = self.replies_for(request)
        for states, for_wave in self._fit_requests(request):
            self._inner.fit(replace(for_wave, into=replies))
            self._store(states, request.turn)
        return replies

    def count_work(self, request: FitRequest, per_row: dict[str, float]) -> dict[int, Workload]:
        work: dict[int, Workload] = {}
        for _, for_wave in self._fit_requests(request):
            work |= self._inner.count_work(for_wave, per_row)
        return work

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        raise TypeError("a stream holds no rows out; it predicts each row when the row arrives")

    def _fit_requests(self, request: FitRequest) -> Iterator[tuple[dict[int, ClientState], FitRequest]]:
        """Yields each wave's states, and its part of the request as the ordinary client takes it."""
        senders = set(request.senders)
        for states in self._waves(request.clients):
            inputs = {
                client: self._step_inputs(state, self._context(client, request.turn), state.drawn)
                for client, state in states.items()
            }
            downlink = self._with_step_inputs(request.downlink, inputs)
            yield states, FitRequest(request.turn, list(states), sorted(senders.intersection(states)), downlink)

    def _waves(self, clients: Sequence[int]) -> Iterator[dict[int, ClientState]]:
        """Yields the states of a few clients at a time, while the ordinary client sees their rows and states."""
        model_of = self.plan.model_of.__getitem__  # step inputs can be stacked only for clients of one model
        for _, group in itertools.groupby(sorted(clients, key=model_of), key=model_of):
            alike = list(group)
            for start in range(0, len(alike), self._wave_size):
                states = {client: self._load(client) for client in alike[start : start + self._wave_size]}
                self._wave.hold(states)
                yield states

    def _load(self, client: int) -> ClientState:
        if stored := self.states.get_flat(client, _LATEST):
            return ClientState.of(unflatten(*stored))
        c = self._context(client, 0)
        return ClientState(self._no_rows, {remedy.name: remedy.start(c) for remedy in self._stream_plan.remedies})

    def _store(self, states: Mapping[int, ClientState], round: int) -> None:
        for client, state in states.items():
            self.states.put(client, round, flatten(state.record()))

    def _context(self, client: int, round: int) -> ClientContext:
        shared = self._contexts[self.plan.model_of[client]]
        return ClientContext(shared, self.data.clients[client], round, self._no_rows, None)

    def _step_inputs(self, state: ClientState, c: ClientContext, drawn: Mapping[str, Record]) -> Record:
        inputs = {}
        for remedy in self._step_remedies:
            name = remedy.name
            inputs[name] = drawn[name] if name in drawn else remedy.step_inputs(state.remedies[name], c)
        return Record(**inputs)

    def _with_step_inputs(self, downlink: Downlink, inputs: Mapping[int, Record]) -> Downlink:
        if not self._step_remedies:
            return downlink

        def each(clients: Sequence[int]) -> Record:
            columns = zip(*(leaves(inputs[client]) for client in clients), strict=True)
            stacked = unflatten(map(torch.stack, columns), flatten(inputs[clients[0]]).layout)
            return downlink.each(clients).but(remedies=stacked)

        return replace(downlink, each=each)


def without_rows(clients: Sequence[str], schema: Schema, model: Architecture) -> Federation:
    """Returns the data with which a streaming client starts: these clients, and no rows yet."""
    no_rows = Rows(model.example[:0].numpy(), schema.task.blank_targets(0), np.zeros(len(clients) + 1, np.int64))
    return Federation(tuple(clients), no_rows, no_rows, no_rows, schema)


class _Wave:
    """The streaming `DataSource`, and the `States`, of the ordinary client. It holds the clients now at work."""

    def __init__(self, data: ClientData) -> None:
        self.clients = data.clients
        self._data = data
        self._states: Mapping[int, ClientState] = {}

    def hold(self, states: Mapping[int, ClientState]) -> None:
        self._states = states
        self._data = self._data.training_on(list(states), [state.recent for state in states.values()])

    @property
    def train_sizes(self) -> np.ndarray:
        return self._data.train_sizes

    def load(self, clients: Sequence[int]) -> ClientData:
        return self._data

    def get_flat(self, owner: int, round: int) -> Flat | None:
        state = self._states[owner].method
        return None if state is None else flatten(state)

    def put(self, owner: int, round: int, state: Flat) -> None:
        self._states[owner].method = unflatten(*state)
