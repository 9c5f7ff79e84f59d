"""Gives clients more rows to train on, beneath any method. The engine sees the two as one method."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch

from tailorfed.core.contract.context import ClientContext, Problem, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.uplink import Each
from tailorfed.core.contract.wrapper import Wrapper
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.refusals import refuse_other_task
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import leaves
from tailorfed.errors import InputError

FIELD = "augment"  # the augmentation's part of the server's state, of a message and of a reply


class _Joined(Method):
    """Runs the rounds of a method and of an augmentation side by side, in one message and one reply."""

    adds_rows = True

    def parts(self) -> tuple[Method, Augmentation]:
        raise NotImplementedError

    def asks_everyone(self, round: int) -> bool:
        return (round == 1 and FIELD in self.uplink) or self.parts()[0].asks_everyone(round)

    def describe_upload(self) -> str:
        method, augmentation = self.parts()
        uploads = [method.describe_upload()] if method.uplink else []
        if FIELD in self.uplink:
            uploads.append(f"RAW ROWS: {augmentation.sends}")
        return ". ".join(uploads)

    def init_server(self, s: ServerContext) -> Record:
        server = self.parts()[0].init_server(s)
        return server.but(augment=Record()) if FIELD in self.uplink else server

    def send(self, server: Record, s: ServerContext) -> Record:
        down = self.parts()[0].send(_without(server, FIELD), s)
        return down.but(augment=server.augment) if FIELD in self.uplink else down

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        method, augmentation = self.parts()
        state, reply = method.finish(state, work, down, c)
        return state, reply.but(augment=augmentation.contribute(down.augment, c)) if FIELD in self.uplink else reply

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        method, augmentation = self.parts()
        updated = method.update(_without(server, FIELD), _replies_of(method, replies), s)
        if FIELD not in self.uplink:
            return updated
        return updated.but(augment=augmentation.learn(server.augment, replies.augment, s))

    def init_newcomer(self, down: Record, c: ClientContext) -> Record:
        c = copy.copy(c)
        c.train = self.training_rows(down, c)
        return self.parts()[0].init_newcomer(down, c)

    def seat_newcomer(self, server: Record, s: ServerContext) -> Record:
        return server.but(**vars(self.parts()[0].seat_newcomer(_without(server, FIELD), s)))

    def hear_newcomer(self, server: Record, replies: Record, s: ServerContext) -> Record:
        method = self.parts()[0]
        return server.but(**vars(method.hear_newcomer(_without(server, FIELD), _replies_of(method, replies), s)))


@dataclass(frozen=True)
class Augmentation(_Joined):
    """A source of added rows. By itself it is FedAvg on the rows of `training_rows`.

    One that learns from the clients has `FIELD: Each()` in its uplink, and defines `contribute` and `learn`.
    """

    keeps_rows: ClassVar[bool] = True  # whether a client has the same rows in every round
    alone_only: ClassVar[tuple[str, ...]] = ("lr",)  # the settings that have no say beneath another method

    def parts(self) -> tuple[Method, Augmentation]:
        return Method(), self

    def beneath(self, method: Method) -> Augmented:
        """Returns `method`, trained on this augmentation's rows."""
        return Augmented(method=method, augmentation=self, lr=method.lr)

    def contribute(self, learned: Record, c: ClientContext) -> Record:
        """Returns what a client sends for the augmentation, given what the server has learned, at first nothing."""
        return Record()

    def learn(self, learned: Record, contributions: Record, s: ServerContext) -> Record:
        """Returns what the server has learned after this round. Clients get it as `down.augment`."""
        return learned


@dataclass(frozen=True)
class Augmented(_Joined, Wrapper):
    """`method`, trained on the rows of `augmentation`. Whatever is not defined here is the method's, name included."""

    augmentation: Augmentation

    def __post_init__(self) -> None:
        method, augmentation = self.parts()
        joined = {
            "uplink": {**method.uplink, **{name: rule for name, rule in augmentation.uplink.items() if name == FIELD}},
            "needs_public": method.needs_public or augmentation.needs_public,
            "sends_samples": method.sends_samples or augmentation.sends_samples,
        }
        vars(self).update(joined)

    def parts(self) -> tuple[Method, Augmentation]:
        return self.method, self.augmentation

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        method, augmentation = self.parts()
        refuse_other_task(augmentation.name, augmentation.tasks, problem.task)
        model = method.architecture(augmentation.architecture(model, problem), problem)
        if not augmentation.keeps_rows and has_state_by_row(method, model, problem):
            raise InputError(
                f"{method.name} keeps a value for each training row, and the rows of {augmentation.name} change from "
                "round to round. Run it without --augment, or with --augment data-sharing."
            )
        return model

    def notes(self, problem: Problem) -> Sequence[str]:
        return [*self.method.notes(problem), f"It trains on the added rows of {self.augmentation.name} too."]

    def training_rows(self, down: Record, c: ClientContext) -> Examples:
        c = copy.copy(c)
        c.train = self.augmentation.training_rows(down, c)
        return self.method.training_rows(down, c)


def _without(record: Record, *names: str) -> Record:
    return Record(**{name: value for name, value in vars(record).items() if name not in names})


def _replies_of(method: Method, replies: Record) -> Record:
    sees_each = any(isinstance(rule, Each) for rule in method.uplink.values())
    return _without(replies, FIELD) if sees_each else _without(replies, FIELD, "clients")


def has_state_by_row(method: Method, model: Architecture, problem: Problem) -> bool:
    """Returns whether a client's state has other shapes for another number of rows."""
    shared = StepContext(model, Training(lr=1.0, batch_size=1), problem)
    shapes = []
    for x in (model.example, model.example[1:]):
        rows = Examples(x, x.new_zeros(len(x), dtype=torch.int64))
        shapes.append([tensor.shape for tensor in leaves(method.init_client(ClientContext(shared, "", 0, rows, rows)))])
    return shapes[0] != shapes[1]
