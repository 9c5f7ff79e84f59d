"""Models for clients that a trained method has never seen.

Each newcomer takes part in some rounds alone, against its own copy of the server. That copy is frozen, but for the
newcomer's seat where the server has a row for each client. So no newcomer affects a member, or another newcomer.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import ClientSetup, Downlink, FitRequest, ModelSink, PredictRequest, brings_client
from tailorfed.clients.faults import NOT_THE_METHODS, method_error, on_server, settled
from tailorfed.clients.gradient.client import wave_size
from tailorfed.core.context import ClientContext, ServerContext, StepContext
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.seats import grown, has_grown
from tailorfed.core.stack import Stack
from tailorfed.core.tree import Flat, flatten, map_leaves
from tailorfed.execute.job import Executor
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.store.files import damaged


@dataclass(frozen=True)
class Trained:
    """A method as it stood in the round that was selected."""

    plan: Plan
    server: Record
    turn: int

    @classmethod
    def read(cls, plan: Plan, path: Path, selected_round: int, device: str = "cpu") -> Trained:
        if not path.exists():  # opening it would make an empty one
            raise damaged(path, "")
        with closing(Checkpoint(path, device)) as checkpoint:
            if not (progress := checkpoint.progress):
                raise damaged(path, "it holds no round")
            # The last round may have been selected after the last save.
            is_last = selected_round == progress["round"]
            turn = progress.get("turn", progress["round"]) if is_last else checkpoint.kept_round
            return cls(plan, checkpoint.server(turn), turn)


class _States(dict[int, Flat]):
    """Newcomers have only their latest state."""

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return self.get(owner)

    def put(self, owner: int, round: int, state: Flat) -> None:
        self[owner] = state

    def keep(self, round: int) -> None:
        """No round is selected."""


class NewClientAdapter:
    """What goes wrong inside the method is raised as a `MethodError`."""

    def __init__(self, trained: Trained, executor: Executor) -> None:
        self._plan = trained.plan
        self._method = trained.plan.method
        self._executor = executor
        self._frozen = trained.server
        self._turn = trained.turn
        self._seat = torch.tensor([self._plan.problem.clients])
        with on_server(self._method.name, self._turn):
            self._seated = settled(self._method.seat_newcomer(self._frozen, self._context(0)))
        # The workers of these make the states themselves, and their servers have no seats.
        self._is_a_search = brings_client(self._method)
        self._has_seats = not self._is_a_search and has_grown(self._frozen, self._seated)

    def serve(self, client_data: ClientData, model_of: np.ndarray, rounds: int, sink: ModelSink) -> np.ndarray:
        """Hands `sink` each newcomer's model, made from its training rows. Returns the outputs on their test rows."""
        plan = replace(self._plan.unprotected(), model_of=model_of)
        states = _States()
        outputs = []
        worker = make_client(ClientSetup(plan, client_data, states, self._executor))
        together = 1 if self._has_seats else wave_size(plan)
        count = len(client_data.clients)
        for start in range(0, count, together):
            wave = range(start, min(start + together, count))
            server = self._seated
            states.clear()
            if not self._is_a_search:
                states.update(self._first_states(plan, client_data, wave))
            # A client that keeps nothing, on a server that keeps nothing of it, would train in vain.
            all_learn = self._has_seats or self._is_a_search
            learning = [one for one in wave if client_data.train.sizes[one] and (all_learn or one in states)]
            if learning:
                for round in range(self._turn + 1, self._turn + 1 + rounds):
                    replies = worker.fit(
                        FitRequest(round, learning, learning * self._has_seats, self._downlink(server, round))
                    )
                    if self._has_seats:
                        server = self._heard(server, replies.combined(), round)
            outputs += worker.predict(
                PredictRequest(self._turn, wave, self._downlink(server, self._turn + 1), ["test"], sink)
            )
        return np.concatenate(outputs)

    def _context(self, round: int) -> ServerContext:
        context = self._plan.server_context(round)
        return replace(context, problem=replace(context.problem, clients=context.problem.clients + 1))

    def _downlink(self, server: Record, round: int) -> Downlink:
        with on_server(self._method.name, round):
            shared = self._method.send(server, self._context(round))
            own = self._method.send_each(server, self._seat, self._context(round))

        def each(clients: Sequence[int]) -> Record:
            return map_leaves(lambda tensor: tensor.expand(len(clients), *tensor.shape[1:]).contiguous(), own)

        return Downlink(shared, each)

    def _heard(self, server: Record, replies: Record, round: int) -> Record:
        replies = replies.but(clients=self._seat) if "clients" in vars(replies) else replies
        with on_server(self._method.name, round):
            return settled(grown(self._frozen, self._method.hear_newcomer(server, replies, self._context(round))))

    def _first_states(self, plan: Plan, client_data: ClientData, wave: Sequence[int]) -> dict[int, Flat]:
        downlink = self._downlink(self._seated, self._turn + 1)
        states = {}
        down = Record(**vars(downlink.shared), **vars(Stack.along_first_axis(downlink.each([0]), 1).row(0)))
        for one in wave:
            name = client_data.clients[one]
            shared = StepContext(plan.models[plan.model_of[one]], plan.training, plan.problem)
            context = ClientContext(shared, name, 0, client_data.train.of(one), client_data.public)
            try:
                states[one] = flatten(settled(self._method.init_newcomer(down, context)))
            except NOT_THE_METHODS:
                raise
            except Exception as error:
                raise method_error(self._method.name, name, self._turn, error) from error
        return {one: state for one, state in states.items() if state.tensors}
