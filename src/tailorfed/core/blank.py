"""The form of a method's reply, from a made-up client that takes no step."""

from __future__ import annotations

import torch

from tailorfed.core.batch import Examples
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record


def made_up_rows(plan: Plan, count: int | None = None) -> Examples:
    example = plan.models[0].example
    x = example if count is None else example[torch.arange(count) % len(example)]
    return Examples(x, torch.from_numpy(plan.problem.task.blank_targets(len(x))).to(x.device))


def blank_reply(plan: Plan, down: Record, public: Examples | None) -> Record:
    method = plan.method
    if own := getattr(method, "blank_reply", None):  # one with a worker of its own
        return own(down)
    if not method.uplink:
        return Record()
    c = ClientContext(StepContext(plan.models[0], plan.training, plan.problem), "", 1, made_up_rows(plan), public)
    state = method.init_client(c)
    return method.finish(state, method.begin(state, down, c), down, c)[1]
