"""The clients' side of `fedavg` at several step sizes."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.contract import (
    Client,
    ClientSetup,
    FitRequest,
    PredictRequest,
    Workload,
)
from tailorfed.clients.faults import DivergedError, method_error
from tailorfed.clients.gradient.copies import Copies
from tailorfed.clients.gradient.dry_run import operations_per_row, plain_work
from tailorfed.core.contract.uplink import Replies
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import size_in_bytes

PACES = (1.0, 3.0, 1 / 3)  # times the run's step size. A tie goes to the earlier.
_LARGEST_LOSS = 100.0  # of a row, so that one wild model does not overflow a secure sum
_LARGEST_GROWTH = 1e4  # of a parameter; beyond it a model has diverged


def pace_key(number: int) -> str:
    """Returns the name that the weights of this step size have in messages."""
    return f"p{number}"


class RacingClient(Client):
    def __init__(self, setup: ClientSetup) -> None:
        super().__init__(setup)
        plan = setup.plan
        model = plan.models[0]
        self._copies = Copies(plan, model, self.data, setup.executor)
        bounds = model.initial.map(lambda tensor: torch.full(tensor.shape, torch.inf))
        bounds |= model.initial.only(model.trainable).map(lambda tensor: tensor.abs() + _LARGEST_GROWTH)
        self._bounds = torch.cat([tensor.flatten().to(self._copies.like) for tensor in bounds.values()])

    def fit(self, request: FitRequest) -> Replies:
        down = request.downlink.shared
        replies = self.replies_for(request)
        numbers = [number for number in range(len(PACES)) if pace_key(number) in vars(down.racing)]
        sent = torch.cat([self._vector(down, number) for number in numbers])
        at_once = max(self._copies.at_once // len(numbers), 1)
        for start in range(0, len(request.senders), at_once):  # a client keeps nothing, so only senders train
            wave = np.array(sorted(request.senders)[start : start + at_once])
            replies.add(wave.tolist(), self.data.train.sizes[wave], self._replies(request.turn, wave, numbers, sent))
        replies.bytes_down += size_in_bytes(down) * len(request.clients)
        return replies

    def computation(self, client: int, request: FitRequest) -> Workload:
        """Counts one round of plain steps for each step size that is still in the race."""
        sizes = self.data.train.sizes[client].repeat(len(vars(request.downlink.shared.racing)))
        return plain_work(self.plan.training, sizes, self._operations_per_row)

    @cached_property
    def _operations_per_row(self) -> float:
        return operations_per_row(self.plan.models[0])

    def _replies(self, round: int, wave: np.ndarray, numbers: list[int], sent: Tensor) -> Stack:
        lanes = np.tile(wave, len(numbers))
        before = sent.repeat_interleave(len(wave), dim=0)
        rates = self.plan.training.lr * np.take(PACES, numbers).repeat(len(wave))
        after = self._copies.trained(round, lanes, before, rates)
        is_wild = ~self._copies.are_finite(after) | (after.abs() > self._bounds).any(dim=1).numpy(force=True)
        if is_wild.any():
            after[is_wild] = before[is_wild]
        rows = np.zeros(len(wave))
        losses = np.zeros((len(wave), len(PACES)))
        diverged = np.zeros_like(losses)
        diverged[:, numbers] = is_wild.reshape(len(numbers), -1).T
        if len(numbers) > 1:
            rows += self.data.val.sizes[wave]
            each = map(self._loss, lanes.tolist(), self._copies.outputs(lanes, before, "val"))
            losses[:, numbers] = np.fromiter(each, float).reshape(len(numbers), -1).T
        sums = Record(rows=torch.from_numpy(rows), losses=torch.from_numpy(losses), diverged=torch.from_numpy(diverged))
        parts = zip(numbers, after.split(len(wave)), strict=True)
        shared = Stack.of_fields(
            {pace_key(number): self._copies.packing.unpack(vectors) for number, vectors in parts}, len(wave)
        )
        return Stack.of_fields({"shared": shared, "sums": Stack.along_first_axis(sums, len(wave))}, len(wave))

    def _loss(self, client: int, outputs: np.ndarray) -> float:
        """Returns the sum of the task's proper score over the client's validation rows."""
        y = self.data.val.of(client).y.numpy(force=True)
        outputs = np.nan_to_num(outputs).astype(np.float64)
        metric = self.plan.problem.task.proper_metric
        return float((metric.row_weights(y) * metric.row_values(outputs, y).clip(max=_LARGEST_LOSS)).sum())

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        model = self.plan.models[0]
        found = []
        weights = getattr(request.downlink.shared.racing, pace_key(int(request.downlink.shared.leader)))
        for split in request.splits:
            rows = getattr(self.data, split)
            x = torch.cat([rows.examples.x[:0], *(rows.of(client).x for client in request.clients)])
            found.append(
                model.outputs(weights, x) if len(x) else self._copies.like.new_zeros(0, self.plan.problem.outputs)
            )
            if not found[-1].isfinite().all():
                raise method_error(self.plan.method.name, None, request.turn, DivergedError("its predictions"))
        if request.sink:
            for client in request.clients:
                request.sink(client, weights)
        return [outputs.numpy(force=True) for outputs in found]

    def _vector(self, down: Record, number: int) -> Tensor:
        return self._copies.packing.pack(Stack.shared(getattr(down.racing, pace_key(number)), 1))
