"""A member's side of the orders, done by the simulator's own worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import hold
from tailorfed.clients.contract import ClientSetup, Downlink, FitRequest, HeldOut, ModelSink, PredictRequest
from tailorfed.clients.diagnostics import ClientDiagnostics
from tailorfed.clients.faults import MethodError
from tailorfed.clients.passing import each_reply, kept_apart
from tailorfed.core.architecture import Architecture
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.tree import Flat, Tree, flatten, unflatten
from tailorfed.data.federation import Federation
from tailorfed.evaluate.tallies import tally
from tailorfed.execute.job import Executor
from tailorfed.network.member.outgoing.outlet import Outlet
from tailorfed.network.member.store.work import WorkStore
from tailorfed.network.payloads import Payload
from tailorfed.network.protocol import Instruction, Part
from tailorfed.network.terms import Terms


@dataclass
class _OneState:
    """What the worker takes for a checkpoint: the order says which state to start from."""

    before: Record | None = None
    after: Flat | None = None

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return None if self.before is None else flatten(self.before)

    def put(self, owner: int, round: int, state: Flat) -> None:
        self.after = state

    def keep(self, round: int) -> None:
        """Orders say what to keep."""


class Trainer:
    def __init__(
        self,
        terms: Terms,
        federation: Federation,
        model: Architecture,
        plans: Mapping[str, Plan],
        store: WorkStore,
        executor_for: Callable[[str, Plan], Executor],
        outlet: Outlet,
    ) -> None:
        self.outlet = outlet
        self.protections = outlet.protections
        self.terms = terms
        self.federation = federation
        self.model = model
        self.plans = plans
        self._store = store
        self.metric = terms.settings.evaluation.metric or ""
        self._slot = _OneState()
        self.latest: dict[str, np.ndarray] = {}  # each method's last tally
        client_data = self._client_data = hold(federation, terms.public, model.example.device)
        self.workers = {
            label: make_client(ClientSetup(plan, client_data, self._slot, executor_for(label, plan)))
            for label, plan in plans.items()
        }

    def work(self, instruction: Instruction, downs: Mapping[str, Record]) -> tuple[Payload, dict[str, str]]:
        """The reply, which is stored by now, and the methods that failed."""
        answers: dict[str, dict[str, Tree]] = {}
        states = {}
        opened = {}
        protections = self.protections
        faults: dict[str, MethodError] = {}
        silent = [label for label, part in instruction.parts.items() if part.train and protections.is_spent(label)]
        for label, part in instruction.parts.items():
            try:
                opened[label] = protections.opened(label, part, downs[label])
                answers[label] = self._answer(label, part, opened[label], part.train and label not in silent)
            except MethodError as error:
                faults[label] = error
            else:
                states[label] = self._slot.after and unflatten(*self._slot.after)
        message, told = self.outlet.reply(instruction, answers, opened, faults, silent, downs)
        states |= {label: self._store.state(instruction.parts[label].base, label) for label in message.silent}
        kept = Record(**{label: state for label, state in states.items() if state is not None})
        payload = self._store.put(instruction.id, message.model_dump_json(exclude_defaults=True), kept, told)
        return payload, message.errors | {label: str(error) for label, error in faults.items()}

    def _answer(self, label: str, part: Part, down: Record, trains: bool) -> dict[str, Tree]:
        answer: dict[str, Tree] = {}
        self._slot.before = self._store.state(part.base, label)
        self._slot.after = None
        may_score = self.terms.settings.protection.dp_level != "row"  # even a failure to score would tell of the rows
        if part.score and may_score and len(self.federation.val):
            (outputs,) = self.workers[label].predict(PredictRequest(part.done, [0], _downlink(down), ["val"]))
            self.latest[label] = tally(self.metric, outputs, self.federation.val.y, self.federation.schema)
            answer["tally"] = torch.from_numpy(self.latest[label])
        if trains:
            apart = kept_apart(self.plans[label].method.uplink)
            self.workers[label].fit(FitRequest(part.done + 1, [0], [0] * part.send, _downlink(down), apart))
            self.protections.charge(label)
            if part.send:
                answer["reply"] = each_reply(apart)[1].row(0)
        return answer

    def outputs(
        self, label: str, part: Part, down: Record, sink: ModelSink
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """On the validation and the test rows; and what the method shows of this member, which is never sent."""
        down = self.protections.opened(label, part, down)
        state = self._slot.before = self._store.state(part.base, label)
        diagnostics = ClientDiagnostics(
            self.plans[label], self._client_data, lambda _: state, _downlink(down), part.done, sink
        )
        splits: list[HeldOut] = ["val", "test"]
        return self.workers[label].predict(
            PredictRequest(part.done, [0], _downlink(down), splits, diagnostics.add)
        ), diagnostics.pictures


def _downlink(down: Record) -> Downlink:
    return Downlink(down, lambda clients: Record())
