"""Remedies that give each task its own weights. Here a task is a stretch of the stream that ends for all clients.

When a task ends, every client locks its model, and the method starts afresh. What the method then trains is a change,
`trained - initial`, and a remedy's `view` says how that change and the locked weights make the model. The locked
weights are not parameters, so no penalty, decay, momentum or average can move them.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.schedules import Asynchronous
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.planning.plan import Plan
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import map_leaves
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.streams.remedies.layers import body_matrices
from tailorfed.streams.remedies.remedy import Remedy


@dataclass(frozen=True)
class TaskRemedy(Remedy):
    """A remedy with tasks.

    Its state has two fields. `now` is for the current task, and is what the steps get. `ended` has what each earlier
    task keeps, in which the field `own` holds the weights that only that task uses.
    """

    acts_in_steps = True
    needs_changes = True

    tasks: int = setting(8, "the most tasks; the last one then goes on", ge=2, le=64)

    def check(self, plan: Plan, model: Architecture) -> None:
        method = plan.method
        if len(plan.models) > 1:
            raise InputError(f"{self.name} divides one network among the tasks, so all clients need the same model.")
        if isinstance(plan.schedule, Asynchronous):
            raise InputError(
                f"{self.name} cannot act on {method.name}, which runs asynchronously: a late reply would bring an "
                "ended task's weights into the next one. Use a synchronous method, or --remedy replay."
            )
        if method.architecture(model, plan.problem) is not model or _uses_model_outside_steps(plan):
            raise InputError(
                f"{self.name} cannot act on {method.name}, which changes or runs the model outside its steps. Use "
                "--remedy replay or ewc, or a method such as ditto or fedper."
            )
        if not body_matrices(model):
            raise InputError(f"{self.name} needs a model with hidden layers. Use --model mlp, or --remedy replay.")

    def start(self, c: ClientContext) -> Record:
        return Record(now=self.first_task(c.model), ended=Record())

    def step_inputs(self, state: Record, c: ClientContext) -> Record:
        return state.now

    def model_in_step(self, inputs: Record, model: Architecture, users_model: Architecture) -> Architecture:
        return cast(Architecture, _ViewedModel(model, users_model, self, inputs))

    def can_end(self, task: int) -> bool:
        """Returns whether there is room for another task after this one, which is counted from 0."""
        return task + 1 < self.tasks

    def first_task(self, model: Architecture) -> Record:
        """Returns `now` for the first task."""
        return Record(base=model.initial)

    def view(self, now: Record, change: Weights, model: Architecture, key: Tensor | None) -> Weights:
        """Returns the trainable weights of the user's model. `key` is a training batch's, or None in a prediction."""
        return change + now.base

    def lock(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        """Returns `now` for the next task, and what the ending one keeps. `weights` are its viewed model."""
        raise NotImplementedError

    def ended_model(self, now: Record, kept: Record, change: Weights, model: Architecture) -> Weights:
        """Returns the weights of a task that has ended."""
        return self.view(now, change, model, None) | kept.own

    # A remedy may take one sum over all clients in each task but the last.

    def sum_round(self) -> int | None:
        """Returns the round of a task after which the sum is taken, or None for no sum. A shorter task ends with it."""
        return None

    def summand(self, weights: Weights) -> Weights:
        """Returns a client's part of the sum, given its viewed model."""
        raise NotImplementedError

    def apply_sum(self, now: Record, total: Weights) -> Record:
        """Returns `now` after the sum. Taking the sum twice in a row must give the same as taking it once."""
        raise NotImplementedError


@dataclass(frozen=True)
class TaskContext(TaskRemedy):
    """One head for each task, on a body that all tasks go on training."""

    name = "context"

    def lock(self, now: Record, change: Weights, weights: Weights, model: Architecture) -> tuple[Record, Record]:
        return Record(base=weights | model.initial.only(model.head)), Record(own=weights.only(model.head))


class _ViewedModel:
    """An architecture that runs on a remedy's view of the weights that it is given."""

    outputs = Architecture.outputs
    features = Architecture.features

    def __init__(self, model: Architecture, users_model: Architecture, remedy: TaskRemedy, now: Record) -> None:
        self._model = model
        self._users_model = users_model
        self._remedy = remedy
        self._now = now

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def run(self, params: Weights, buffers: Weights, x: Tensor, *, train: bool, key: Tensor | None = None) -> Pass:
        change = params.only(self._model.trainable) - self._model.initial
        viewed = params | self._remedy.view(self._now, change, self._users_model, key)
        return self._model.run(viewed, buffers, x, train=train, key=key)._replace(params=params)


class _ModelWasRunError(Exception):
    pass


def _uses_model_outside_steps(plan: Plan) -> bool:
    """Returns whether a made-up client runs the model outside a step, or trains weights that are not the model's."""

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise _ModelWasRunError

    method = plan.method
    model = copy.copy(plan.models[0])
    vars(model)["run"] = refuse
    s = plan.server_context(1)
    y = torch.from_numpy(plan.problem.task.blank_targets(len(model.example)))
    c = ClientContext(StepContext(model, plan.training, plan.problem), "", 1, Examples(model.example, y), None)
    server = method.init_server(s)
    for_client = map_leaves(lambda stacked: stacked[0], method.send_each(server, torch.tensor([0]), s))
    try:
        state = method.init_client(c)
        down = method.send(server, s).but(**vars(for_client))
        method.personalize(state, down, c)
        work = method.begin(state, down, c)
        method.finish(state, work, down, c)
    except _ModelWasRunError:
        return True
    return "net" in vars(work) and set(work.net.params) != model.trainable
