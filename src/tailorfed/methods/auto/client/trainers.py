"""The workers of all families, and the rows that they share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.client_data import ClientData
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.search import Fate
from tailorfed.execute.job import Executor
from tailorfed.methods.alone.folds import Folds
from tailorfed.methods.alone.search import OwnSearch
from tailorfed.methods.auto.client.family import FamilyTrainer
from tailorfed.methods.auto.client.state import SearchState
from tailorfed.methods.auto.field import field_of, key_of


class CandidateTrainers:
    """Made at the first message, since the server decides how many folds and candidates there are."""

    def __init__(self, plan: Plan, client_data: ClientData, executor: Executor, standing: Record) -> None:
        self.field = field_of(plan.models[0])
        self.outputs = plan.problem.outputs
        self.folds = Folds(client_data, int(standing.folds), plan.training.seed, plan.problem.in_order)
        self.workers = {
            f"f{number}": FamilyTrainer(plan, family, self.folds, executor)
            for number, family in enumerate(self.field.families)
            if not family.is_own_search and (standing.fate[self.field.numbers_in(family)] != Fate.UNTRIED).any()
        }
        self.search = self.field.own_search and OwnSearch(plan, self.field.own_search, client_data, executor)
        self.numbers = {name: worker.numbers for name, worker in self.workers.items()}
        self._labels = self.folds.held_out.examples.y.numpy(force=True)

    def held_out_labels(self, client: int) -> np.ndarray:
        start = self.folds.held_out.starts[client]
        return self._labels[start : start + self.folds.held_out.sizes[client]]

    def search_alone(self, clients: Sequence[int], memories: Sequence[SearchState]) -> None:
        """Gives each memory that lacks it the client's own search, as the one version of the first candidate."""
        lacking = {client: memory for client, memory in zip(clients, memories, strict=True) if not memory.own}
        if not self.search:
            return
        for memory, found in zip(lacking.values(), self.search.run(list(lacking), self.folds.fits - 1), strict=True):
            memory.own = found.weights
            predictions = memory.kept_predictions.clone()
            predictions[:, 0] = found.held_out[: len(predictions)]
            memory.latest_predictions = memory.kept_predictions = predictions
            memory.latest_age = memory.kept_age = np.append(1, memory.kept_age[1:])

    def first_memory(self, client: int, round: int) -> SearchState:
        count = len(self.field.candidates)
        predictions = self.field.like.new_zeros(int(self.folds.held_out.sizes[client]), count, self.outputs)
        first = {name: own.state.first.repeat(len(own.numbers), 1) for name, own in self.workers.items()}
        now = {name: own[:, None].repeat(1, self.folds.fits, 1) for name, own in first.items()}
        ages = np.zeros(count, np.int64)
        return SearchState(round - 1, ages, ages, predictions, predictions, now, first, dict(first))

    def shared(self, worker: FamilyTrainer, sources: Sequence[Record], fits: int) -> Tensor:
        """[variants, fits, weights], each candidate's from the first of the message's `sources` that has it."""

        def of(number: int) -> Tensor:
            found = (vars(source)[key_of(number)] for source in sources if key_of(number) in vars(source))
            return next(found, worker.shared.first).expand(fits, -1)

        return torch.stack(list(map(of, worker.numbers)))
