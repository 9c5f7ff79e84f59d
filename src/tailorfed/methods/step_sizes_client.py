"""The clients' side of `fedavg` at several step sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.faults import DivergedError, method_error
from tailorfed.clients.gradient.copies import Copies
from tailorfed.clients.passing import KeepsStates
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.core.tree import size_in_bytes
from tailorfed.core.uplink import Replies
from tailorfed.execute.job import Executor
from tailorfed.methods.step_sizes import PACES, pace_key

_LARGEST_LOSS = 100.0  # of a row, so that one wild model does not overflow a secure sum
_LARGEST_GROWTH = 1e4  # of a parameter; beyond it a model has diverged


class RacingClient(KeepsStates):
    def __init__(self, plan: Plan, client_data: ClientData, states: States, executor: Executor) -> None:
        super().__init__(plan, client_data, states, executor)
        model = plan.models[0]
        self._copies = Copies(plan, model, client_data, executor)
        bounds = model.initial.map(lambda own: torch.full(own.shape, torch.inf))
        bounds |= model.initial.only(model.trainable).map(lambda own: own.abs() + _LARGEST_GROWTH)
        self._bounds = torch.cat([own.flatten().to(self._copies.like) for own in bounds.values()])

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        down = downlink.shared
        replies = into or Replies(self._plan.method.uplink)
        numbers = [number for number in range(len(PACES)) if pace_key(number) in vars(down.racing)]
        sent = torch.cat([self._vector(down, number) for number in numbers])
        at_once = max(self._copies.at_once // len(numbers), 1)
        for start in range(0, len(senders), at_once):  # a client keeps nothing, so only senders train
            wave = np.array(sorted(senders)[start : start + at_once])
            replies.add(wave.tolist(), self._client_data.train.sizes[wave], self._replies(round, wave, numbers, sent))
        replies.bytes_down += size_in_bytes(down) * len(clients)
        return replies

    def _replies(self, round: int, wave: np.ndarray, numbers: list[int], sent: Tensor) -> Stack:
        lanes = np.tile(wave, len(numbers))
        before = sent.repeat_interleave(len(wave), dim=0)
        rates = self._plan.training.lr * np.take(PACES, numbers).repeat(len(wave))
        after = self._copies.trained(round, lanes, before, rates)
        is_wild = ~self._copies.are_finite(after) | (after.abs() > self._bounds).any(dim=1).numpy(force=True)
        if is_wild.any():
            after[is_wild] = before[is_wild]
        rows, losses, diverged = np.zeros(len(wave)), *np.zeros((2, len(wave), len(PACES)))
        diverged[:, numbers] = is_wild.reshape(len(numbers), -1).T
        if len(numbers) > 1:
            rows += self._client_data.val.sizes[wave]
            each = map(self._loss, lanes.tolist(), self._copies.outputs(lanes, before, "val"))
            losses[:, numbers] = np.fromiter(each, float).reshape(len(numbers), -1).T
        sums = Record(rows=torch.from_numpy(rows), losses=torch.from_numpy(losses), diverged=torch.from_numpy(diverged))
        parts = zip(numbers, after.split(len(wave)), strict=True)
        shared = Stack.of_fields(
            {pace_key(number): self._copies.packing.unpack(own) for number, own in parts}, len(wave)
        )
        return Stack.of_fields({"shared": shared, "sums": Stack.along_first_axis(sums, len(wave))}, len(wave))

    def _loss(self, client: int, outputs: np.ndarray) -> float:
        """The summed squared error on the client's validation rows, of the probabilities or the target."""
        y = self._client_data.val.of(client).y.numpy(force=True)
        outputs = np.nan_to_num(outputs).astype(np.float64)
        if self._plan.problem.task == "classification":
            errors = softmax(outputs, axis=1) - (y[:, None] == np.arange(outputs.shape[1]))
        else:
            errors = outputs - y[:, None]
        return float(np.square(errors).sum(axis=1).clip(max=_LARGEST_LOSS).sum())

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        model = self._plan.models[0]
        found = []
        weights = getattr(downlink.shared.racing, pace_key(int(downlink.shared.leader)))
        for split in splits:
            rows = getattr(self._client_data, split)
            x = torch.cat([rows.examples.x[:0], *(rows.of(client).x for client in clients)])
            found.append(
                model.outputs(weights, x) if len(x) else self._copies.like.new_zeros(0, self._plan.problem.outputs)
            )
            if not found[-1].isfinite().all():
                raise method_error(self._plan.method.name, None, round, DivergedError("its predictions"))
        if sink:
            for client in clients:
                sink(client, weights)
        return [outputs.numpy(force=True) for outputs in found]

    def _vector(self, down: Record, number: int) -> Tensor:
        return self._copies.packing.pack(Stack.shared(getattr(down.racing, pace_key(number)), 1))
