"""The clients' side of one method in a stream: react to changes, predict, and only then train."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tailorfed.continual.attaching import Attaching
from tailorfed.continual.concepts import MOST_CONCEPTS, Arrival, Change, Concepts
from tailorfed.continual.course import Course, Outcome, Pupil
from tailorfed.continual.remedies.masks import PackNet
from tailorfed.continual.scores import HISTORY, Curve, Retention, row_scores
from tailorfed.core.batch import Examples
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.record import Record
from tailorfed.core.tree import Flat, flatten, leaves, unflatten
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights
from tailorfed.execute.job import Executor
from tailorfed.runtime.contract import Downlink
from tailorfed.runtime.faults import DivergedError, method_error
from tailorfed.runtime.holdings import Holdings, Split
from tailorfed.runtime.worker import Worker, wave_size


class Shelf(Protocol):
    """Where each client's record lies between rounds."""

    def get(self, client: int, /) -> Record | None: ...

    def __setitem__(self, client: int, state: Record, /) -> None: ...


class _MethodStates:
    """What the worker takes for a checkpoint."""

    def __init__(self) -> None:
        self.pupils: dict[int, Pupil] = {}

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return self.pupils[owner].method

    def put(self, owner: int, round: int, state: Flat) -> None:
        self.pupils[owner].method = state

    def keep(self, round: int) -> None:
        """A stream selects no round."""


class Learner:
    """`round` is the one that is about to be played, and `downlink` the server's message for it."""

    def __init__(self, course: Course, clients: Sequence[str], shelf: Shelf, executor: Executor) -> None:
        self.course = course
        self._shelf = shelf
        self._states = _MethodStates()
        plan = course.plan
        self._tasks = course.by_task
        self._context = StepContext(course.model, plan.training, plan.problem)
        labels = torch.zeros(0, dtype=torch.float32 if plan.problem.task == "regression" else torch.int64)
        self._no_rows = Examples(course.model.example[:0], labels)
        zeros = np.zeros(len(clients), np.int64)
        none = Split(self._no_rows, zeros, zeros)
        self._holdings = Holdings(tuple(clients), none, none, none, None)
        self._in_steps = [remedy for remedy in course.remedies if remedy.in_steps]
        executor = Attaching(executor, self._in_steps, course.model) if self._in_steps else executor
        self._worker = Worker(plan, self._holdings, self._states, executor)

    def play(
        self, round: int, arrivals: Sequence[Arrival], downlink: Downlink, is_scored: bool, into: Replies
    ) -> dict[int, Tensor]:
        """Returns what was predicted for each client's rows."""
        of = {arrival.client: arrival for arrival in arrivals}
        predicted = {}
        for pupils in self._waves(round, list(of), downlink):
            rows = {}
            given = {}
            for client, (pupil, trained) in pupils.items():
                arrival = of[client]
                self._react(round, client, pupil, trained, arrival.changes, arrival.concepts)
                predicted[client], outputs = self._predict(round, pupil, trained, arrival, is_scored)
                if not (is_scored and self.course.is_frozen) and not arrival.is_probe.all():
                    rows[client], given[client] = self._prepare(round, pupil, arrival, outputs)
            if training := [client for client in rows if len(rows[client].y)]:
                self._worker.hold(self._holdings.training_on(training, [rows[client] for client in training]))
                self._worker.train(round, training, training, self._with_remedies(downlink, given), into)
        return predicted

    def react(self, round: int, concepts: Sequence[Concepts], downlink: Downlink) -> None:
        """To changes that reach clients without rows."""
        for pupils in self._waves(round, range(len(concepts)), downlink):
            for client, (pupil, trained) in pupils.items():
                self._react(round, client, pupil, trained, concepts[client].all_changes(), concepts[client])

    def release(self, round: int, downlink: Downlink) -> None:
        """PackNet's, by the sum of the clients' magnitudes."""
        assert isinstance(self._tasks, PackNet)
        everyone = range(len(self._holdings.clients))
        total = self.course.model.initial * 0
        for pupils in self._waves(round, everyone, downlink):
            total = sum((self._viewed(*own).map(torch.abs) for own in pupils.values()), total)
        for client in everyone:
            pupil = self._pupil(client)
            state = pupil.remedies[self._tasks.name]
            pupil.remedies[self._tasks.name] = state.but(now=self._tasks.released(state.now, total))
            self._shelf[client] = pupil.record()

    def end_task(self, round: int, downlink: Downlink) -> None:
        assert self._tasks
        for pupils in self._waves(round, range(len(self._holdings.clients)), downlink):
            for pupil, latest in pupils.values():
                trained = pupil.ending or next(filter(None, pupil.earlier), latest)  # later ones know the next task
                pupil.ending = Weights()
                pupil.earlier = [Weights() for _ in pupil.earlier]
                state = pupil.remedies[self._tasks.name]
                weights = self._viewed(pupil, trained)
                now, kept = self._tasks.locked(state.now, self._change(trained), weights, self.course.model)
                kept = kept.but(buffers=weights.without(self.course.model.trainable))
                ended = state.ended.but(**{str(self._task(pupil)): kept})
                pupil.remedies[self._tasks.name] = Record(now=now, ended=ended)
                pupil.method, pupil.recent, pupil.recalled = None, self._no_rows, self._task(pupil) - 1

    def outcomes(self, round: int, concepts: Sequence[Concepts], downlink: Downlink) -> Iterator[Outcome]:
        """Of each client in turn."""
        for pupils in self._waves(round, range(len(concepts)), downlink):
            for client, (pupil, trained) in pupils.items():
                own = concepts[client]
                self._react(round, client, pupil, trained, own.all_changes(), own)
                weights = self._viewed(pupil, trained, pupil.recalled)
                if not all(tensor.isfinite().all() for tensor in weights.values()):
                    raise method_error(self.course.plan.method.name, self._name(client), round, DivergedError())
                last = np.append(self._on_ended(pupil, trained, own), self._on_probes(weights, own, own.current))
                yield Outcome(pupil, weights, last)

    def _waves(
        self, round: int, clients: Sequence[int], downlink: Downlink
    ) -> Iterator[dict[int, tuple[Pupil, Weights]]]:
        """Clients a few at a time, each with the weights that the method would score now. Their records are saved."""
        size = wave_size(self.course.plan)
        for start in range(0, len(clients), size):
            pupils = self._states.pupils = {client: self._pupil(client) for client in clients[start : start + size]}
            contexts = {client: self._context_of(client, round, pupil.recent) for client, pupil in pupils.items()}
            given = {client: self._given(pupil, contexts[client]) for client, pupil in pupils.items()}
            models: dict[int, Weights] = {}
            self._worker.hold(self._holdings.training_on(list(pupils), [own.recent for own in pupils.values()]))
            self._worker.score(round - 1, list(pupils), self._with_remedies(downlink, given), [], models.__setitem__)
            yield {client: (pupil, models[client]) for client, pupil in pupils.items()}
            for client, pupil in pupils.items():
                self._shelf[client] = pupil.record()

    def _pupil(self, client: int) -> Pupil:
        if record := self._shelf.get(client):
            return Pupil.of(record)
        c = self._context_of(client, 0, self._no_rows)
        remedies = {remedy.name: remedy.start(c) for remedy in self.course.remedies}
        return Pupil(None, self._no_rows, remedies, Curve(), Retention())

    def _react(
        self, round: int, client: int, pupil: Pupil, trained: Weights, changes: Sequence[Change], concepts: Concepts
    ) -> None:
        for change in changes[pupil.changes :]:
            retention = pupil.retention
            if change.begins_concept:
                retention.observe(self._on_ended(pupil, trained, concepts))
                if change.onset == pupil.seen:
                    self._note(pupil, trained, concepts)
                entry = retention.close(change.onset, len(concepts.probes(len(retention.learned)).y))
                pupil.ending = pupil.earlier[max(entry, 0)] if pupil.earlier else Weights()
                pupil.earlier = []
            weights = self._viewed(pupil, pupil.ending or trained)
            c = self._context_of(client, round, self._no_rows)
            for remedy in self.course.remedies:
                pupil.remedies[remedy.name] = remedy.after(pupil.remedies[remedy.name], change, weights, c)
        pupil.changes = len(changes)

    def _predict(
        self, round: int, pupil: Pupil, trained: Weights, arrival: Arrival, is_scored: bool
    ) -> tuple[Tensor, Tensor]:
        """The predictions, and the current task's model's outputs."""
        x, y = arrival.rows
        metric = self.course.metric
        current = self._viewed(pupil, trained)
        models = [*(self._viewed(pupil, trained, task) for task in range(self._task(pupil))), current]
        outputs = [self.course.model.outputs(weights, x) for weights in models]
        scores = [row_scores(metric, own.numpy(), y.numpy()) for own in outputs]
        if not outputs[-1].isfinite().all():
            cause = DivergedError("its predictions")
            raise method_error(self.course.plan.method.name, self._name(arrival.client), round, cause)
        if is_scored:
            pupil.curve.add(round, scores[pupil.recalled], arrival.times)
        merits = [own.sum() if metric == "accuracy" else -own.sum() for own in scores]
        predicted = outputs[pupil.recalled]
        pupil.recalled = int(np.argmax(merits)) if max(merits) > merits[-1] else -1
        if pupil.retention.is_due(pupil.seen):
            self._note(pupil, trained, arrival.concepts)
        pupil.seen += len(y)
        return predicted, outputs[-1]

    def _prepare(self, round: int, pupil: Pupil, arrival: Arrival, outputs: Tensor) -> tuple[Examples, Record]:
        """The rows to train on, and what the steps are given."""
        trains = torch.from_numpy(~arrival.is_probe)
        rows = Examples(arrival.rows.x[trains], arrival.rows.y[trains])
        c = self._context_of(arrival.client, round, rows)
        positions = torch.from_numpy(arrival.positions)[trains]
        given = self._given(pupil, c)
        for remedy in self.course.remedies:
            rows = remedy.rows(pupil.remedies[remedy.name], rows, c)
            pupil.remedies[remedy.name] = remedy.learn(pupil.remedies[remedy.name], positions, outputs[trains], c)
        pupil.recent = rows
        pupil.trained = pupil.trained + len(positions)
        return rows, given

    def _given(self, pupil: Pupil, c: ClientContext) -> Record:
        return Record(**{remedy.name: remedy.given(pupil.remedies[remedy.name], c) for remedy in self._in_steps})

    def _with_remedies(self, downlink: Downlink, given: Mapping[int, Record]) -> Downlink:
        def each(clients: Sequence[int]) -> Record:
            columns = zip(*(leaves(given[client]) for client in clients), strict=True)
            stacked = unflatten(map(torch.stack, columns), flatten(given[clients[0]]).layout)
            return downlink.each(clients).but(remedies=stacked)

        return replace(downlink, each=each) if self._in_steps else downlink

    def _task(self, pupil: Pupil) -> int:
        return len(vars(pupil.remedies[self._tasks.name].ended)) if self._tasks else 0

    def _change(self, trained: Weights) -> Weights:
        model = self.course.plan.models[0]
        return trained.only(model.trainable) - model.initial

    def _viewed(self, pupil: Pupil, trained: Weights, task: int = -1) -> Weights:
        """The client's model for an ended task, or for the current one."""
        if self._tasks is None:
            return trained
        state = pupil.remedies[self._tasks.name]
        model = self.course.model
        if kept := vars(state.ended).get(str(task)):
            weights = kept.buffers | self._tasks.earlier(state.now, kept, self._change(trained), model)
        else:
            weights = trained | self._tasks.view(state.now, self._change(trained), model, None)
        return Weights({name: weights[name] for name in model.initial})

    def _note(self, pupil: Pupil, trained: Weights, concepts: Concepts) -> None:
        scores = self._scores(self._viewed(pupil, trained), concepts.probes(len(pupil.retention.learned)))
        pupil.retention.note(pupil.seen, self._task(pupil), scores)
        if self.course.looks_back:
            pupil.earlier = [*pupil.earlier, trained.map(torch.clone)][-HISTORY:]

    def _scores(self, weights: Weights, rows: Examples) -> np.ndarray:
        if not len(rows.y):
            return np.zeros(0)
        return row_scores(self.course.metric, self.course.model.outputs(weights, rows.x).numpy(), rows.y.numpy())

    def _on_probes(self, weights: Weights, concepts: Concepts, concept: int) -> float:
        scores = self._scores(weights, concepts.probes(concept))
        return float(scores.mean()) if len(scores) else np.nan

    def _on_ended(self, pupil: Pupil, trained: Weights, concepts: Concepts) -> np.ndarray:
        scores = np.full(len(pupil.retention.tasks), np.nan)
        for concept, task in list(enumerate(pupil.retention.tasks.tolist()))[-MOST_CONCEPTS:]:
            scores[concept] = self._on_probes(self._viewed(pupil, trained, task), concepts, concept)
        return scores

    def _context_of(self, client: int, round: int, rows: Examples) -> ClientContext:
        return ClientContext(self._context, self._name(client), round, rows, None)

    def _name(self, client: int) -> str:
        return self._holdings.clients[client]
