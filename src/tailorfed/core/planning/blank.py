"""The form of a method's reply, from a made-up client that takes no step."""

from __future__ import annotations

import torch

from tailorfed.core.contract.capabilities import ShapesReplies, capability
from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.planning.plan import Plan
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.record import Record


def made_up_rows(plan: Plan, count: int | None = None) -> Examples:
    """Returns the model's example rows, or so many repeats of them, with blank targets."""
    example = plan.models[0].example
    x = example if count is None else example[torch.arange(count) % len(example)]
    return Examples(x, torch.from_numpy(plan.problem.task.blank_targets(len(x))).to(x.device))


def blank_reply(plan: Plan, down: Record, public: Examples | None) -> Record:
    """Returns a reply to `down` with the names, shapes and types that every client's reply has."""
    method = plan.method
    if shaped := capability(method, ShapesReplies):
        return shaped.blank_reply(down)
    if not method.uplink:
        return Record()
    c = ClientContext(StepContext(plan.models[0], plan.training, plan.problem), "", 1, made_up_rows(plan), public)
    state = method.init_client(c)
    return method.finish(state, method.begin(state, down, c), down, c)[1]
