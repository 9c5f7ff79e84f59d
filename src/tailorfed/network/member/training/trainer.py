"""A member's rounds. They are done by the same client as a simulation's, with a cohort of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import to_client_data
from tailorfed.clients.contract import (
    ClientSetup,
    Downlink,
    EvaluateRequest,
    FitRequest,
    ModelSink,
    PredictRequest,
)
from tailorfed.clients.diagnostics import ClientDiagnostics
from tailorfed.clients.faults import MethodError
from tailorfed.clients.replies import each_reply, kept_apart
from tailorfed.clients.shared_model import shared_model
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import Flat, Tree, flatten, unflatten
from tailorfed.core.tensors.weights import Weights
from tailorfed.data.federation import Federation
from tailorfed.evaluate.tallies import Tallier
from tailorfed.execute.job import Executor
from tailorfed.network.member.outgoing.outlet import Outlet
from tailorfed.network.member.store.work import WorkStore
from tailorfed.network.payloads import Payload
from tailorfed.network.protocol import Instruction, Part
from tailorfed.network.terms import Terms


@dataclass
class _OneState:
    """The client's store of states. It holds one, since each instruction says which state to start from."""

    before: Record | None = None
    after: Flat | None = None

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return None if self.before is None else flatten(self.before)

    def put(self, owner: int, round: int, state: Flat) -> None:
        self.after = state


class Trainer:
    """Does each round's instruction for all methods, and stores the result before it is sent."""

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
        self.store = store
        self.metric = terms.settings.evaluation.metric or ""
        self._slot = _OneState()
        self.latest: dict[str, np.ndarray] = {}  # each method's last tally
        client_data = self._client_data = to_client_data(federation, terms.public, model.example.device)
        self.clients = {
            label: make_client(ClientSetup(plan, client_data, self._slot, executor_for(label, plan)))
            for label, plan in plans.items()
        }

    def work(self, instruction: Instruction, downs: Mapping[str, Record]) -> tuple[Payload, dict[str, str]]:
        """Returns the reply, which is stored by now, and the error of each method that failed."""
        answers: dict[str, dict[str, Tree]] = {}
        states = {}
        opened = {}  # each method's message, decrypted if the team encrypts
        protections = self.protections
        faults: dict[str, MethodError] = {}
        out_of_budget = [
            label for label, part in instruction.parts.items() if part.train and protections.is_spent(label)
        ]
        for label, part in instruction.parts.items():
            try:
                opened[label] = protections.opened(label, part, downs[label])
                answers[label] = self._answer(label, part, opened[label], part.train and label not in out_of_budget)
            except MethodError as error:
                faults[label] = error
            else:
                states[label] = None if self._slot.after is None else unflatten(*self._slot.after)
        message, tensors = self.outlet.reply(instruction, answers, opened, faults, out_of_budget, downs)
        states |= {label: self.store.state(instruction.parts[label].base, label) for label in message.silent}
        kept = Record(**{label: state for label, state in states.items() if state is not None})
        payload = self.store.put(instruction.id, message.model_dump_json(exclude_defaults=True), kept, tensors)
        return payload, message.errors | {label: str(error) for label, error in faults.items()}

    def _answer(self, label: str, part: Part, down: Record, trains: bool) -> dict[str, Tree]:
        """Scores one method's last turn and trains its next, as `part` asks. The new state is left in `_slot`."""
        answer: dict[str, Tree] = {}
        client = self.clients[label]
        self._slot.before = self.store.state(part.base, label)
        self._slot.after = None
        may_score = self.terms.settings.protection.dp_level != "row"  # even a failure to score would tell of the rows
        if part.score and may_score and len(self.federation.val):
            score = Tallier(self.metric, self.federation.schema)
            self.latest[label] = client.evaluate(EvaluateRequest(part.done, [0], Downlink.of(down), score))
            answer["tally"] = torch.from_numpy(self.latest[label])
        if trains:
            apart = kept_apart(self.plans[label].method.uplink)
            senders = [0] if part.send else []
            client.fit(FitRequest(part.done + 1, [0], senders, Downlink.of(down), apart))
            self.protections.charge(label)
            if part.send:
                _, replies = each_reply(apart)
                answer["reply"] = replies.row(0)
        return answer

    def outputs(
        self, label: str, part: Part, down: Record, sink: ModelSink
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """Returns the outputs on the validation and test rows, and the method's pictures. Neither is ever sent."""
        down = self.protections.opened(label, part, down)
        state = self._slot.before = self.store.state(part.base, label)
        diagnostics = ClientDiagnostics(
            self.plans[label], self._client_data, lambda _: state, Downlink.of(down), part.done, sink
        )
        request = PredictRequest(part.done, [0], Downlink.of(down), ["val", "test"], diagnostics.add)
        outputs = self.clients[label].predict(request)
        return outputs, diagnostics.pictures

    def shared_model(self, label: str, part: Part, down: Record) -> Weights | None:
        """Returns the team's shared model, if the method has one."""
        downlink = Downlink.of(self.protections.opened(label, part, down))
        self._slot.before = self.store.state(part.base, label)
        return shared_model(self.plans[label], self._client_data, downlink, part.done, self._slot)
