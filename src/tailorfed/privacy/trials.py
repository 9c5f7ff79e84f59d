"""What a method would do under a protection, found by playing a few rounds with a made-up client."""

from __future__ import annotations

from collections.abc import Hashable

import torch

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.blank import blank_reply, made_up_rows
from tailorfed.core.planning.plan import Plan
from tailorfed.core.steps.batch import Batch, Examples
from tailorfed.core.tensors.keys import seeded_torch
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import Tree, leaves
from tailorfed.privacy.row_gradients import SEALED_ROWS, RowsNeededError, SealedContext, is_private, private_step
from tailorfed.privacy.vectors import by_path

_ROUNDS = 3


def first_exchange(plan: Plan) -> tuple[Record, Record, Record]:
    """Returns the server's first state, its first message, and a reply of the right form."""
    server = plan.method.init_server(plan.server_context(0))
    down = plan.method.send(server, plan.server_context(1))
    return server, down, blank_reply(plan, down, _public(plan))


def field_without_a_namesake(plan: Plan) -> str | None:
    """Returns a field of the reply that is not a new value for something that the server sent, if there is one."""
    _, down, reply = first_exchange(plan)
    return next((name for name, field in vars(reply).items() if _form(field) != _form(vars(down).get(name))), None)


def changes_form(plan: Plan) -> bool:
    server, _, reply = first_exchange(plan)
    return _form(plan.method.update(server, reply, plan.server_context(1))) != _form(server)


def couples_rows(model: Architecture) -> bool:
    """Returns whether a row's output in training depends on the other rows of its batch."""
    params = model.initial.only(model.trainable)
    buffers = model.initial.without(model.trainable)
    first = model.example[:1]
    second = model.example[-1:]
    key = torch.zeros((), dtype=torch.int64, device=first.device)
    outputs = []
    for others in (first, second):
        with seeded_torch(0), torch.no_grad():
            outputs.append(model.run(params, buffers, torch.cat([first, others]), train=True, key=key).outputs[0])
    return bool(model.norms) or not torch.allclose(outputs[0], outputs[1], rtol=1e-4, atol=1e-6)


def check_private_rounds(plan: Plan) -> None:
    """Raises `RowsNeededError` if rows can reach the reply in another way than through private gradients."""
    if plan.method.adds_rows:
        raise RowsNeededError("it trains on rows that it makes from its own")
    x, y = made_up_rows(plan)
    ours = _replies(plan, Examples(x[:1], y[:1]))
    theirs = _replies(plan, Examples(x[1:], y[1:] + 1))
    if not all(torch.allclose(a, b, 0, 0, equal_nan=True) for a, b in zip(ours, theirs, strict=True)):
        raise RowsNeededError("what it calls personal reaches its reply")


def has_personal_phase(plan: Plan) -> bool:
    c = ClientContext(StepContext(plan.models[0], plan.training, plan.problem), "", 1, SEALED_ROWS, _public(plan))
    return any(phase.personal for phase in plan.method.phases(plan.method.init_client(c), _first_message(plan), c))


def _first_message(plan: Plan) -> Record:
    """Returns the message that the first client gets in the first round."""
    method = plan.method
    server = plan.method.init_server(plan.server_context(0))
    each = method.send_each(server, torch.zeros(1, dtype=torch.int64), plan.server_context(1))
    return method.send(server, plan.server_context(1)).but(**vars(Stack.along_first_axis(each, 1).row(0)))


def _replies(plan: Plan, rows: Examples) -> list[torch.Tensor]:
    method = plan.method
    shared = StepContext(plan.models[0], plan.training, plan.problem)
    public = _public(plan)
    down = _first_message(plan)
    share = leaves(shared.net(plan.models[0].initial).params)[0].new_full((len(rows.y),), 1 / len(rows.y))
    batch = Batch(*rows, share, rows.y.new_zeros((), dtype=torch.int64))
    state = method.init_client(ClientContext(shared, "", 0, SEALED_ROWS, public))
    replies: list[torch.Tensor] = []
    for round in range(1, _ROUNDS + 1):
        c = ClientContext(shared, "", round, SEALED_ROWS, public)
        work = method.begin(state, down, c)
        for phase in method.phases(state, down, c):
            if is_private(phase):
                work = private_step(phase, work, down, SealedContext(shared))
            elif not phase.public:
                with seeded_torch(0):
                    work = phase.step(work, down, batch if phase.batches == 1 else (batch,) * phase.batches, shared)
        state, reply = method.finish(state, work, down, c)
        replies += leaves(reply)
    return replies


def _public(plan: Plan) -> Examples | None:
    return made_up_rows(plan, plan.problem.public_rows) if plan.problem.public_rows else None


def _form(tree: Tree | None) -> Hashable:
    return None if tree is None else frozenset((path, tensor.shape) for path, tensor in by_path(tree).items())
