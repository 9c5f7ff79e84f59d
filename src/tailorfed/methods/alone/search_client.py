"""`local` as a search. A client does all of it in its first round, and has nothing to do in the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.contract import (
    Client,
    ClientSetup,
    FitRequest,
    HeldOut,
    PredictRequest,
    Workload,
)
from tailorfed.clients.replies import empty_replies
from tailorfed.core.contract.uplink import Replies
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import flatten, unflatten
from tailorfed.methods.alone.search import LocalSearch
from tailorfed.models.local_model import LocalArchitecture

_AT_ONCE = 256  # clients


class LocalSearchClient(Client):
    def __init__(self, setup: ClientSetup) -> None:
        super().__init__(setup)
        plan = setup.plan
        assert isinstance(plan.models[0], LocalArchitecture)
        self._model = plan.models[0]
        self._search = LocalSearch(plan, self._model, self.data, setup.executor)

    def fit(self, request: FitRequest) -> Replies:
        for client, found, is_new in self._found(request.clients, request.turn - 1):
            # A member of a team starts each turn from the state that it is given, and must hand one on.
            if is_new or len(self.data.clients) == 1:
                self.states.put(client, request.turn, flatten(found))
        return empty_replies(self, request)

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        """The model has trained on the validation rows, so those get their held-out predictions."""
        nothing = self._model.initial["shares"].new_zeros(0, self.plan.problem.outputs)
        outputs: dict[HeldOut, list[Tensor]] = {split: [nothing] for split in request.splits}
        for client, found, _ in self._found(request.clients, request.turn):
            if "val" in outputs:
                held_out = found.held_out[: self.data.val.sizes[client]]
                outputs["val"].append(self.plan.problem.task.outputs_for(held_out))
            if "test" in outputs and self.data.test.sizes[client]:
                x = self.data.test.of(client).x
                outputs["test"].append(self._model.outputs(self._model.initial | found.weights, x))
            if request.sink:
                request.sink(client, self._model.initial | found.weights)
        return [torch.cat(outputs[split]).numpy(force=True) for split in request.splits]

    def computation(self, client: int, request: FitRequest) -> Workload:
        stored = self.states.get_flat(client, request.turn - 1)
        return Workload() if stored and stored.tensors else self._search.work(client)

    def _found(self, clients: Sequence[int], round: int) -> Iterator[tuple[int, Record, bool]]:
        """Yields each client, its result, and whether it had to search for that now."""
        for start in range(0, len(clients), _AT_ONCE):
            stored = {client: self.states.get_flat(client, round) for client in clients[start : start + _AT_ONCE]}
            states = {client: unflatten(*state) for client, state in stored.items() if state and state.tensors}
            missing = [client for client in stored if client not in states]
            states |= zip(missing, self._search.run(missing), strict=True)
            yield from ((client, states[client], client in missing) for client in stored)
