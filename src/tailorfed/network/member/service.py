"""A member's loop: ask for the next order, do it, answer."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.evaluate.metrics import METRICS
from tailorfed.evaluate.tallies import tally_scores
from tailorfed.execute.choice import start_executor
from tailorfed.execute.job import Executor
from tailorfed.experiment.defaults import steepness
from tailorfed.experiment.display import Display
from tailorfed.models.placement import NONE, place, what_it_sends
from tailorfed.network.link import Link, RefusedError, read_order
from tailorfed.network.member.conclusion import conclude
from tailorfed.network.member.protections import Protections
from tailorfed.network.member.setup import Setup
from tailorfed.network.member.states import WorkStore
from tailorfed.network.member.streaming import StreamTrainer
from tailorfed.network.member.trainer import Trainer
from tailorfed.network.membership import Membership
from tailorfed.network.parcels import Parcel, open_parcel
from tailorfed.network.protocol import ROOT, Offload, Order, Received, Reply, Standing
from tailorfed.network.terms import Terms
from tailorfed.network.wording import stands
from tailorfed.runtime.offload.device import OffloadingExecutor
from tailorfed.store.run_folder import RunFolder

_WORDS = {"waiting": "Waiting for the initiator to start.", "paused": "The team is paused."}


class _EdgeLost(ConnectionError):
    """In the middle of offloaded work, which is then done again from its beginning."""


class Service:
    def __init__(self, link: Link, setup: Setup, membership: Membership, folder: RunFolder, display: Display) -> None:
        self._link, self._setup, self._membership, self._folder, self._display = (
            link,
            setup,
            membership,
            folder,
            display,
        )
        self._store = WorkStore(folder.path / "work" / "states", setup.choices.device)
        self._incoming = folder.path / "work" / "incoming"
        self._open = ExitStack()
        self._trainer: Trainer | StreamTrainer | None = None
        self._conclusion: tuple[str, Parcel] | None = None  # the last order's id, and the reply
        self._has_concluded = False
        self._said: set[str] = set()
        self._show: Callable[[int, str], None] = lambda round, words: None
        self._shown, self._threads = 0, torch.get_num_threads()  # as it is before an executor lowers it

    def run(self) -> None:
        with self._open:
            told: Standing | Received | None = self._link.ask(Standing, "POST", "/heartbeat")
            while not self._has_concluded and not (isinstance(told, Standing) and self._is_over(told)):
                told = self._obey(told) if isinstance(told, bytes | Path) else self._link.next_order(self._incoming)

    def _is_over(self, standing: Standing) -> bool:
        if standing.released and not self._folder.results.exists():
            why = standing.error or "It ended before this member had trained."
            raise ConnectionError(
                f"{stands(self._membership.offer.team, standing.state)}, and there are no models. {why}"
            )
        self._say_once(_WORDS.get(standing.state))
        return standing.released

    def _say_once(self, line: str | None) -> None:
        if line and line not in self._said:
            self._said.add(line)
            self._display.say([line])

    def _obey(self, received: Received) -> Standing | Received | None:
        """Returns what came back with the answer, if anything."""
        order, downs = read_order(received, self._setup.choices.device)
        if order.kind == "relay" or not order.parts.keys() <= self._setup.methods.keys() & downs.keys():
            raise ConnectionError("The coordinator asks for work that is not in the task that you accepted.")
        if order.kind == "prepare":
            self._link.answer(order.id, self._prepare(order))
            return None
        trainer = self._trainer = self._trainer or self._start(order)
        if order.kind == "finish":
            if self._conclusion is None or self._conclusion[0] != order.id:
                self._conclusion = order.id, self._conclude(trainer, order, downs)
            self._has_concluded = self._link.answer(*self._conclusion)
            return None
        if order.kind == "round":
            return self._work(trainer, order, downs)
        if isinstance(trainer, StreamTrainer):
            raise ConnectionError("The coordinator asks for work that is not in the task that you accepted.")
        return self._link.answer_and_wait(order.id, trainer.protections.answer(order), self._incoming)

    def _conclude(self, trainer: Trainer | StreamTrainer, order: Order, downs: dict[str, Record]) -> Parcel:
        if isinstance(trainer, StreamTrainer):
            return trainer.conclude(order, downs)
        settings = self._setup.settings(trainer.terms.settings)
        return conclude(trainer, order, downs, self._folder, self._membership, settings)

    def _work(
        self, trainer: Trainer | StreamTrainer, order: Order, downs: dict[str, Record]
    ) -> Standing | Received | None:
        self._store.keep_only({order.id, *order.hold, *(part.base for part in order.parts.values() if part.base)})
        if (reply := self._store.reply(order.id)) is None:
            try:
                reply, errors = trainer.work(order, downs)
            except _EdgeLost:
                return None
            for error in errors.values():
                self._say_once(f"Warning: {error}")
        if order.round > self._shown and isinstance(trainer, Trainer):
            self._shown = order.round
            self._show(order.round, self._scores(trainer))
        if (told := self._link.answer_and_wait(order.id, reply, self._incoming)) is None:
            self._say_once("A reply came too late for its round. The next round starts from the last one that counted.")
        return told

    def _prepare(self, order: Order) -> Parcel:
        """The step size is not settled yet, so what is built here only shows that it can be."""
        setup, terms = self._setup, Terms.fetch(self._link, self._setup.task, self._incoming)
        terms.plans(setup.methods, setup.model, setup.choices.device)
        own = steepness(setup.site.prepare(terms.schema).train.x, terms.settings.batch_size)
        return Parcel(Reply(order=order.id, steepness=own).model_dump_json(exclude_defaults=True))

    def _start(self, order: Order) -> Trainer | StreamTrainer:
        setup, choices = self._setup, self._setup.choices
        terms = Terms.fetch(self._link, setup.task, self._incoming)
        model, plans = terms.plans(setup.methods, setup.model, choices.device)
        if setup.task.stream is not None:
            self._display.say([f"Following {choices.data} with {', '.join(plans)}. Append rows whenever they come."])
            executor = self._open.enter_context(start_executor(choices.executor, "cpu", choices.threads))
            return StreamTrainer(setup, terms, model, plans, self._store, executor, self._folder, self._say_once)
        self._shown, rounds = order.round, terms.settings.rounds or 0
        self._display.say([f"Training {', '.join(plans)}: round {min(order.round + 1, rounds)} of {rounds}."])
        self._show = self._open.enter_context(self._display.rounds(setup.offer.team, order.round, rounds))
        own, place = setup.site.prepare(terms.schema), self._folder.path / "work" / "protection"
        protections = Protections(plans, setup.offer.name, len(own.train), order.round, place, self._say_once)
        return Trainer(terms, own, model, plans, self._store, self._executor_for, protections)

    def _executor_for(self, label: str, plan: Plan) -> Executor:
        setup, choices = self._setup, self._setup.choices
        threads = choices.threads or self._threads
        executor = self._open.enter_context(start_executor(choices.executor, choices.device, threads))
        placement = place(plan, setup.offer.name, setup.profile) if plan.method.edge_phases() else None
        if placement is None or placement.name == NONE:
            return executor
        if setup.offer.edge is None:
            self._display.say([f"{label}: this member has no edge to offload to, so it trains the whole model itself."])
            return executor
        self._display.say([f"{label}: {what_it_sends(placement)}"])
        return OffloadingExecutor(executor, placement, partial(self._call_edge, label))

    def _call_edge(self, label: str, kind: str, message: Record) -> Record:
        parcel = Parcel(Offload(method=label, kind=kind).model_dump_json(), message)
        try:
            _, received = self._link.send_once("POST", f"{ROOT}/offload", parcel, self._incoming)
        except ConnectionError as error:
            if isinstance(error, RefusedError) and error.status == 400:
                raise ValueError(str(error)) from None
            time.sleep(0.1)
            raise _EdgeLost from None
        return open_parcel(received).tree()

    def _scores(self, trainer: Trainer) -> str:
        scores = {
            label: tally_scores(trainer.metric, own, trainer.terms.schema)[0] for label, own in trainer.latest.items()
        }
        shown = [f"{label} {score:.4g}" for label, score in scores.items() if score is not None]
        return f"your validation {METRICS[trainer.metric].label}: {', '.join(shown)}" if shown else ""
