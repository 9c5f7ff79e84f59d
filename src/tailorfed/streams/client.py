"""The clients' side of one method in a stream: react to changes, predict, and only then train."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.client_data import ClientData, Split
from tailorfed.clients.contract import ClientSetup, Downlink, FitRequest, PredictRequest
from tailorfed.clients.faults import DivergedError, method_error
from tailorfed.clients.gradient.client import GradientClient, wave_size
from tailorfed.core.batch import Examples
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.record import Record
from tailorfed.core.tree import Flat, flatten, leaves, unflatten
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights
from tailorfed.execute.job import Executor
from tailorfed.streams.concepts import MOST_CONCEPTS, Arrival, Change, Concepts
from tailorfed.streams.plan import ClientState, Outcome, StreamPlan
from tailorfed.streams.remedies.executor import RemedyExecutor
from tailorfed.streams.remedies.masks import PackNet
from tailorfed.streams.scores import HISTORY, Curve, Retention, row_scores


class Shelf(Protocol):
    """Where each client's record lies between rounds."""

    def get(self, client: int, /) -> Record | None: ...

    def __setitem__(self, client: int, state: Record, /) -> None: ...


class _MethodStates:
    """What the worker takes for a checkpoint."""

    def __init__(self) -> None:
        self.client_states: dict[int, ClientState] = {}

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return self.client_states[owner].method

    def put(self, owner: int, round: int, state: Flat) -> None:
        self.client_states[owner].method = state

    def keep(self, round: int) -> None:
        """A stream selects no round."""


class StreamingClient:
    """`round` is the one that is about to be played, and `downlink` the server's message for it."""

    def __init__(self, stream_plan: StreamPlan, clients: Sequence[str], shelf: Shelf, executor: Executor) -> None:
        self.stream_plan = stream_plan
        self._shelf = shelf
        self._states = _MethodStates()
        plan = stream_plan.plan
        self._tasks = stream_plan.by_task
        self._context = StepContext(stream_plan.model, plan.training, plan.problem)
        labels = torch.zeros(0, dtype=torch.float32 if plan.problem.task == "regression" else torch.int64)
        self._no_rows = Examples(stream_plan.model.example[:0], labels)
        zeros = np.zeros(len(clients), np.int64)
        none = Split(self._no_rows, zeros, zeros)
        self._client_data = ClientData(tuple(clients), none, none, none, None)
        self._in_steps = [remedy for remedy in stream_plan.remedies if remedy.in_steps]
        executor = RemedyExecutor(executor, self._in_steps, stream_plan.model) if self._in_steps else executor
        self._worker = GradientClient(ClientSetup(plan, self._client_data, self._states, executor))

    def play(
        self, round: int, arrivals: Sequence[Arrival], downlink: Downlink, is_scored: bool, into: Replies
    ) -> dict[int, Tensor]:
        """Returns what was predicted for each client's rows."""
        of = {arrival.client: arrival for arrival in arrivals}
        predicted = {}
        for client_states in self._waves(round, list(of), downlink):
            rows = {}
            given = {}
            for client, (client_state, trained) in client_states.items():
                arrival = of[client]
                self._react(round, client, client_state, trained, arrival.changes, arrival.concepts)
                predicted[client], outputs = self._predict(round, client_state, trained, arrival, is_scored)
                if not (is_scored and self.stream_plan.is_frozen) and not arrival.is_probe.all():
                    rows[client], given[client] = self._prepare(round, client_state, arrival, outputs)
            if training := [client for client in rows if len(rows[client].y)]:
                self._worker.setup = replace(
                    self._worker.setup,
                    data=(self._client_data.training_on(training, [rows[client] for client in training])),
                )
                self._worker.fit(FitRequest(round, training, training, self._with_remedies(downlink, given), into))
        return predicted

    def react(self, round: int, concepts: Sequence[Concepts], downlink: Downlink) -> None:
        """To changes that reach clients without rows."""
        for client_states in self._waves(round, range(len(concepts)), downlink):
            for client, (client_state, trained) in client_states.items():
                self._react(round, client, client_state, trained, concepts[client].all_changes(), concepts[client])

    def release(self, round: int, downlink: Downlink) -> None:
        """PackNet's, by the sum of the clients' magnitudes."""
        assert isinstance(self._tasks, PackNet)
        everyone = range(len(self._client_data.clients))
        total = self.stream_plan.model.initial * 0
        for client_states in self._waves(round, everyone, downlink):
            total = sum((self._viewed(*own).map(torch.abs) for own in client_states.values()), total)
        for client in everyone:
            client_state = self._client_state(client)
            state = client_state.remedies[self._tasks.name]
            client_state.remedies[self._tasks.name] = state.but(now=self._tasks.released(state.now, total))
            self._shelf[client] = client_state.record()

    def end_task(self, round: int, downlink: Downlink) -> None:
        assert self._tasks
        for client_states in self._waves(round, range(len(self._client_data.clients)), downlink):
            for client_state, latest in client_states.values():
                trained = client_state.ending or next(
                    filter(None, client_state.earlier), latest
                )  # later ones know the next task
                client_state.ending = Weights()
                client_state.earlier = [Weights() for _ in client_state.earlier]
                state = client_state.remedies[self._tasks.name]
                weights = self._viewed(client_state, trained)
                now, kept = self._tasks.locked(state.now, self._change(trained), weights, self.stream_plan.model)
                kept = kept.but(buffers=weights.without(self.stream_plan.model.trainable))
                ended = state.ended.but(**{str(self._task(client_state)): kept})
                client_state.remedies[self._tasks.name] = Record(now=now, ended=ended)
                client_state.method, client_state.recent, client_state.recalled = (
                    None,
                    self._no_rows,
                    self._task(client_state) - 1,
                )

    def outcomes(self, round: int, concepts: Sequence[Concepts], downlink: Downlink) -> Iterator[Outcome]:
        """Of each client in turn."""
        for client_states in self._waves(round, range(len(concepts)), downlink):
            for client, (client_state, trained) in client_states.items():
                own = concepts[client]
                self._react(round, client, client_state, trained, own.all_changes(), own)
                weights = self._viewed(client_state, trained, client_state.recalled)
                if not all(tensor.isfinite().all() for tensor in weights.values()):
                    raise method_error(self.stream_plan.plan.method.name, self._name(client), round, DivergedError())
                last = np.append(self._on_ended(client_state, trained, own), self._on_probes(weights, own, own.current))
                yield Outcome(client_state, weights, last)

    def _waves(
        self, round: int, clients: Sequence[int], downlink: Downlink
    ) -> Iterator[dict[int, tuple[ClientState, Weights]]]:
        """Clients a few at a time, each with the weights that the method would score now. Their records are saved."""
        size = wave_size(self.stream_plan.plan)
        for start in range(0, len(clients), size):
            client_states = self._states.client_states = {
                client: self._client_state(client) for client in clients[start : start + size]
            }
            contexts = {
                client: self._context_of(client, round, client_state.recent)
                for client, client_state in client_states.items()
            }
            given = {
                client: self._given(client_state, contexts[client]) for client, client_state in client_states.items()
            }
            models: dict[int, Weights] = {}
            self._worker.setup = replace(
                self._worker.setup,
                data=(
                    self._client_data.training_on(list(client_states), [own.recent for own in client_states.values()])
                ),
            )
            self._worker.predict(
                PredictRequest(
                    round - 1, list(client_states), self._with_remedies(downlink, given), [], models.__setitem__
                )
            )
            yield {client: (client_state, models[client]) for client, client_state in client_states.items()}
            for client, client_state in client_states.items():
                self._shelf[client] = client_state.record()

    def _client_state(self, client: int) -> ClientState:
        if record := self._shelf.get(client):
            return ClientState.of(record)
        c = self._context_of(client, 0, self._no_rows)
        remedies = {remedy.name: remedy.start(c) for remedy in self.stream_plan.remedies}
        return ClientState(None, self._no_rows, remedies, Curve(), Retention())

    def _react(
        self,
        round: int,
        client: int,
        client_state: ClientState,
        trained: Weights,
        changes: Sequence[Change],
        concepts: Concepts,
    ) -> None:
        for change in changes[client_state.changes :]:
            retention = client_state.retention
            if change.begins_concept:
                retention.observe(self._on_ended(client_state, trained, concepts))
                if change.onset == client_state.seen:
                    self._note(client_state, trained, concepts)
                entry = retention.close(change.onset, len(concepts.probes(len(retention.learned)).y))
                client_state.ending = client_state.earlier[max(entry, 0)] if client_state.earlier else Weights()
                client_state.earlier = []
            weights = self._viewed(client_state, client_state.ending or trained)
            c = self._context_of(client, round, self._no_rows)
            for remedy in self.stream_plan.remedies:
                client_state.remedies[remedy.name] = remedy.after(
                    client_state.remedies[remedy.name], change, weights, c
                )
        client_state.changes = len(changes)

    def _predict(
        self, round: int, client_state: ClientState, trained: Weights, arrival: Arrival, is_scored: bool
    ) -> tuple[Tensor, Tensor]:
        """The predictions, and the current task's model's outputs."""
        x, y = arrival.rows
        metric = self.stream_plan.metric
        current = self._viewed(client_state, trained)
        models = [*(self._viewed(client_state, trained, task) for task in range(self._task(client_state))), current]
        outputs = [self.stream_plan.model.outputs(weights, x) for weights in models]
        scores = [row_scores(metric, own.numpy(), y.numpy()) for own in outputs]
        if not outputs[-1].isfinite().all():
            cause = DivergedError("its predictions")
            raise method_error(self.stream_plan.plan.method.name, self._name(arrival.client), round, cause)
        if is_scored:
            client_state.curve.add(round, scores[client_state.recalled], arrival.times)
        merits = [own.sum() if metric == "accuracy" else -own.sum() for own in scores]
        predicted = outputs[client_state.recalled]
        client_state.recalled = int(np.argmax(merits)) if max(merits) > merits[-1] else -1
        if client_state.retention.is_due(client_state.seen):
            self._note(client_state, trained, arrival.concepts)
        client_state.seen += len(y)
        return predicted, outputs[-1]

    def _prepare(
        self, round: int, client_state: ClientState, arrival: Arrival, outputs: Tensor
    ) -> tuple[Examples, Record]:
        """The rows to train on, and what the steps are given."""
        trains = torch.from_numpy(~arrival.is_probe)
        rows = Examples(arrival.rows.x[trains], arrival.rows.y[trains])
        c = self._context_of(arrival.client, round, rows)
        positions = torch.from_numpy(arrival.positions)[trains]
        given = self._given(client_state, c)
        for remedy in self.stream_plan.remedies:
            rows = remedy.rows(client_state.remedies[remedy.name], rows, c)
            client_state.remedies[remedy.name] = remedy.learn(
                client_state.remedies[remedy.name], positions, outputs[trains], c
            )
        client_state.recent = rows
        client_state.trained = client_state.trained + len(positions)
        return rows, given

    def _given(self, client_state: ClientState, c: ClientContext) -> Record:
        return Record(**{remedy.name: remedy.given(client_state.remedies[remedy.name], c) for remedy in self._in_steps})

    def _with_remedies(self, downlink: Downlink, given: Mapping[int, Record]) -> Downlink:
        def each(clients: Sequence[int]) -> Record:
            columns = zip(*(leaves(given[client]) for client in clients), strict=True)
            stacked = unflatten(map(torch.stack, columns), flatten(given[clients[0]]).layout)
            return downlink.each(clients).but(remedies=stacked)

        return replace(downlink, each=each) if self._in_steps else downlink

    def _task(self, client_state: ClientState) -> int:
        return len(vars(client_state.remedies[self._tasks.name].ended)) if self._tasks else 0

    def _change(self, trained: Weights) -> Weights:
        model = self.stream_plan.plan.models[0]
        return trained.only(model.trainable) - model.initial

    def _viewed(self, client_state: ClientState, trained: Weights, task: int = -1) -> Weights:
        """The client's model for an ended task, or for the current one."""
        if self._tasks is None:
            return trained
        state = client_state.remedies[self._tasks.name]
        model = self.stream_plan.model
        if kept := vars(state.ended).get(str(task)):
            weights = kept.buffers | self._tasks.earlier(state.now, kept, self._change(trained), model)
        else:
            weights = trained | self._tasks.view(state.now, self._change(trained), model, None)
        return Weights({name: weights[name] for name in model.initial})

    def _note(self, client_state: ClientState, trained: Weights, concepts: Concepts) -> None:
        scores = self._scores(self._viewed(client_state, trained), concepts.probes(len(client_state.retention.learned)))
        client_state.retention.note(client_state.seen, self._task(client_state), scores)
        if self.stream_plan.looks_back:
            client_state.earlier = [*client_state.earlier, trained.map(torch.clone)][-HISTORY:]

    def _scores(self, weights: Weights, rows: Examples) -> np.ndarray:
        if not len(rows.y):
            return np.zeros(0)
        return row_scores(
            self.stream_plan.metric, self.stream_plan.model.outputs(weights, rows.x).numpy(), rows.y.numpy()
        )

    def _on_probes(self, weights: Weights, concepts: Concepts, concept: int) -> float:
        scores = self._scores(weights, concepts.probes(concept))
        return float(scores.mean()) if len(scores) else np.nan

    def _on_ended(self, client_state: ClientState, trained: Weights, concepts: Concepts) -> np.ndarray:
        scores = np.full(len(client_state.retention.tasks), np.nan)
        for concept, task in list(enumerate(client_state.retention.tasks.tolist()))[-MOST_CONCEPTS:]:
            scores[concept] = self._on_probes(self._viewed(client_state, trained, task), concepts, concept)
        return scores

    def _context_of(self, client: int, round: int, rows: Examples) -> ClientContext:
        return ClientContext(self._context, self._name(client), round, rows, None)

    def _name(self, client: int) -> str:
        return self._client_data.clients[client]
