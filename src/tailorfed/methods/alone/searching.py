"""`local` as a search. A client does all of it in its first round, and has nothing to do in the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.passing import KeepsStates, reply_nothing
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.tree import flatten, unflatten
from tailorfed.core.uplink import Replies
from tailorfed.execute.job import Executor
from tailorfed.methods.alone.search import OwnSearch
from tailorfed.models.custom_model import OwnArchitecture

_AT_ONCE = 256  # clients


class LocalSearchClient(KeepsStates):
    def __init__(self, plan: Plan, client_data: ClientData, states: States, executor: Executor) -> None:
        super().__init__(plan, client_data, states, executor)
        assert isinstance(plan.models[0], OwnArchitecture)
        self._model = plan.models[0]
        self._search = OwnSearch(plan, self._model, client_data, executor)

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        for client, found, is_new in self._found(clients, round - 1):
            # A member of a team starts each round from the state that it is given, and must hand one on.
            if is_new or len(self._client_data.clients) == 1:
                self._states.put(client, round, flatten(found))
        return reply_nothing(senders, self._client_data, into)

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        """The model has trained on the validation rows, so those get their held-out predictions."""
        nothing = self._model.initial["shares"].new_zeros(0, self._plan.problem.outputs)
        outputs: dict[HeldOut, list[Tensor]] = {split: [nothing] for split in splits}
        for client, found, _ in self._found(clients, round):
            if "val" in outputs:
                held_out = found.held_out[: self._client_data.val.sizes[client]]
                outputs["val"].append(held_out.log() if self._plan.problem.task == "classification" else held_out)
            if "test" in outputs and self._client_data.test.sizes[client]:
                x = self._client_data.test.of(client).x
                outputs["test"].append(self._model.outputs(self._model.initial | found.weights, x))
            if sink:
                sink(client, self._model.initial | found.weights)
        return [torch.cat(outputs[split]).numpy(force=True) for split in splits]

    def _found(self, clients: Sequence[int], round: int) -> Iterator[tuple[int, Record, bool]]:
        """Each client's result, and whether it had to search for it now."""
        for start in range(0, len(clients), _AT_ONCE):
            stored = {client: self._states.get_flat(client, round) for client in clients[start : start + _AT_ONCE]}
            states = {client: unflatten(*state) for client, state in stored.items() if state and state.tensors}
            missing = [client for client in stored if client not in states]
            states |= zip(missing, self._search.run(missing), strict=True)
            yield from ((client, states[client], client in missing) for client in stored)
