"""Training one family's candidates and fits side by side, each in a lane of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.contract import HeldOut, Workload
from tailorfed.clients.gradient.dry_run import plain_work
from tailorfed.clients.gradient.groups import Group, HookCaller
from tailorfed.clients.gradient.packing import Packing
from tailorfed.clients.gradient.trainer import GroupTrainer
from tailorfed.clients.gradient.variants import SETTINGS_FIELD, Variants
from tailorfed.core.contract.context import ClientContext
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.execute.job import Executor
from tailorfed.methods.alone.folds import Folds
from tailorfed.methods.auto.candidate_set import candidate_set_of
from tailorfed.methods.auto.candidates import Family, slowing


@dataclass(frozen=True)
class Lanes:
    """Arrays with an entry for each lane, in the order of variant, client and fit."""

    variant: np.ndarray  # which of the family's candidates
    client: np.ndarray
    fit: np.ndarray
    turn: np.ndarray  # how many rounds the client has trained that candidate
    state: Tensor  # packed
    shared: Tensor  # [variants, fits or 1, weights], packed


class FamilyTrainer:
    def __init__(self, search: Plan, family: Family, folds: Folds, executor: Executor) -> None:
        candidate_set = candidate_set_of(search.models[0])
        self.numbers = candidate_set.numbers_in(family)
        self._name = search.method.name
        members = [candidate_set.candidates[number] for number in self.numbers]
        training = family.training(search.training, search.problem)
        self._settings = {"lr": training.lr * np.array([candidate.pace for candidate in members])}
        self._settings |= {
            name: np.array([candidate.numbers[name] for candidate in members]) for name in members[0].numbers
        }
        client_data = folds.lanes.repeated(len(members))
        self._fits = folds.fits
        self._lanes_per_variant = len(folds.lanes.clients)
        method = Variants(method=family.method, varied=tuple(self._settings))
        model_of = np.zeros(len(client_data.clients), np.int64)
        self._data = client_data
        self._trainer = GroupTrainer(Plan(method, (family.model,), model_of, training, search.problem), executor)
        first = family.method.init_client(
            ClientContext(self._trainer.contexts[0], "", 0, client_data.train.of(0), None)
        )
        self.state = Packing(first, candidate_set.like)
        self.shared = candidate_set.shared[family]
        self._like = candidate_set.like
        self._operations_per_row = family.models_trained * candidate_set.operations[family]

    def train_lanes(self, round: int, lanes: Lanes) -> tuple[Tensor, Tensor]:
        """Returns each lane's new state and shared weights."""
        caller, group = self._start(round, lanes)
        groups = self._trainer.train(caller, [group])
        state = [self.state.pack(trained.records["state"]) for trained in groups]
        if not self.shared.size:
            return _joined(state), self._like.new_zeros(len(lanes.fit), 0)
        return _joined(state), _joined(
            [self.shared.pack(trained.records["reply"].fields()["shared"]) for trained in groups]
        )

    def work(self, client: int) -> Workload:
        """Returns what one round of one candidate costs the client, with all its fits."""
        sizes = self._data.train.sizes[client * self._fits : (client + 1) * self._fits]
        return plain_work(self._trainer.plan.training, sizes, self._operations_per_row)

    def personalized(self, lanes: Lanes) -> list[Group]:
        """Returns the lanes' models. It draws the batches of round 0, so that a kept state gives the same model."""
        caller, group = self._start(0, lanes)
        return self._trainer.personalize(caller, [group])

    def outputs(self, groups: Sequence[Group], split: HeldOut) -> Tensor:
        """Returns the models' outputs, [rows, outputs], lane after lane."""
        lanes = np.concatenate([group.clients for group in groups])
        caller = HookCaller(self._name, self._data, 0)
        (outputs,) = self._trainer.outputs(caller, groups, lanes, [getattr(self._data, split)])
        return outputs

    def _start(self, round: int, lanes: Lanes) -> tuple[HookCaller, Group]:
        numbers = lanes.variant * self._lanes_per_variant + lanes.client * self._fits + lanes.fit
        count = len(numbers)
        fits = lanes.shared.shape[1]
        settings = {name: values[lanes.variant] for name, values in self._settings.items()}
        settings["lr"] = settings["lr"] * slowing(lanes.turn)
        rows = torch.from_numpy(lanes.variant * fits + lanes.fit % fits).to(self._like.device)
        by_lane = Record(
            rows=self._like.new_tensor(self._data.train.sizes[numbers].clip(1)),
            **{SETTINGS_FIELD: Record(**{name: self._like.new_tensor(values) for name, values in settings.items()})},
        )
        fields = {"shared": self.shared.unpack(lanes.shared.flatten(0, 1), rows)}
        down = Stack.of_fields(fields | Stack.along_first_axis(by_lane, count).fields(), count)
        records = {"down": down, "state": self.state.unpack(lanes.state)}
        return HookCaller(self._name, self._data, round), Group(numbers.tolist(), self._trainer.contexts[0], records)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
