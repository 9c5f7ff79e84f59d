"""Remedies by name, and whether one can act on a method."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

import torch

from tailorfed.core.architecture import Architecture
from tailorfed.core.batch import Examples
from tailorfed.core.capabilities import FollowsDrift, capability
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.method import Method, overrides
from tailorfed.core.plan import Plan
from tailorfed.core.tree import map_leaves
from tailorfed.errors import InputError, did_you_mean
from tailorfed.methods import Auto, CDAFedAvg, Local
from tailorfed.methods.augmentation.augmented import _has_state_by_row
from tailorfed.streams.remedies.concept_replay import Rehearsal
from tailorfed.streams.remedies.ewc import EWC, OnlineEWC
from tailorfed.streams.remedies.expansion import Expansion
from tailorfed.streams.remedies.generative import GenerativeReplay
from tailorfed.streams.remedies.masks import HAT, PackNet, Piggyback
from tailorfed.streams.remedies.remedy import Remedy
from tailorfed.streams.remedies.replay import Clear, Replay
from tailorfed.streams.remedies.tasks import TaskContext, TaskRemedy

NONE = "none"
DEFAULT = "replay"
_KINDS = (Replay, Clear, GenerativeReplay, EWC, OnlineEWC, TaskContext, Expansion, PackNet, Piggyback, HAT)
REMEDIES: dict[str, type[Remedy]] = {kind.name: kind for kind in _KINDS}


def make_remedies(spec: str, settings: Mapping[str, Mapping[str, Any]]) -> tuple[Remedy, ...]:
    """`spec` is a name, or several joined with +. `settings` are by name."""
    made = []
    for name in dict.fromkeys(part.strip() for part in spec.split("+") if spec != NONE):
        if name not in REMEDIES:
            raise InputError(f"There is no remedy {name!r}. {did_you_mean(name, [NONE, *REMEDIES], most=20)}")
        known = [field.name for field in fields(REMEDIES[name])]
        for setting in settings.get(name, {}).keys() - set(known):
            raise InputError(f"{name} has no setting {setting!r}. {did_you_mean(setting, known)}")
        made.append(REMEDIES[name](**settings.get(name, {})))
    if len(made) > 1 and any(isinstance(remedy, TaskRemedy) for remedy in made):
        raise InputError(f"--remedy {spec} joins one that has tasks to another. Compare them with a comma instead.")
    return tuple(made)


def follows_drift(method: Method) -> bool:
    return capability(method, FollowsDrift) is not None


def remedies_for(method: Method, remedies: tuple[Remedy, ...]) -> tuple[Remedy, ...]:
    """Refuses what can be refused without a model."""
    name = method.name
    if remedies and follows_drift(method):
        raise InputError(f"{name} has its own answer to drift, which {remedies[0].name} would undo. Leave one out.")
    for is_barred, why in (
        (isinstance(method, Auto), "chooses on validation rows, and a stream has none"),
        (method.needs_pooled, "trains on everyone's rows at once"),
        (method.needs_public, "needs public rows"),
        (method.adds_rows, "adds rows that it makes once, from a client's first"),
        (method.schedule(), "has a schedule of its own, and a stream's is its rows' time"),
        (overrides(method, "asks_everyone"), "must hear all clients in one round, and a stream's come when they do"),
    ):
        if is_barred:
            raise InputError(f"{name} cannot follow a stream: it {why}. Choose another method, such as ditto.")
    return (Rehearsal(method),) if isinstance(method, CDAFedAvg) else remedies


def check_acts(plan: Plan, remedies: Sequence[Remedy], plain: Architecture) -> None:
    """`plain` is the user's model."""
    method = plan.method
    model = plan.models[0]
    if _has_state_by_row(method, model, plan.problem):
        raise InputError(f"{method.name} cannot follow a stream: it keeps a value for each training row. Try ditto.")
    for remedy in remedies:
        if isinstance(remedy, GenerativeReplay) and not plain.example.is_floating_point():
            raise InputError("generative makes up measurements, and tokens are none. Use --remedy replay.")
        if isinstance(remedy, TaskRemedy) and (_changes_model(method) or _reaches_past_steps(plan)):
            raise InputError(
                f"{remedy.name} cannot act on {method.name}, which changes or runs the model outside its steps. Use "
                "--remedy replay or ewc, or a method such as ditto or fedper."
            )


def _changes_model(method: Method) -> bool:
    if type(method) is Local:
        return method.client_factory is not None
    return overrides(method, "architecture")


class _PredictedError(Exception):
    pass


def _reaches_past_steps(plan: Plan) -> bool:
    """Whether a made-up client runs the model outside a step, or trains weights that are not the model's."""

    def refuse(*given: Any, **named: Any) -> Any:
        raise _PredictedError

    method = plan.method
    model = copy.copy(plan.models[0])
    s = plan.server_context(1)
    vars(model)["run"] = refuse
    y = torch.zeros(len(model.example), dtype=torch.float32 if plan.problem.task == "regression" else torch.int64)
    c = ClientContext(StepContext(model, plan.training, plan.problem), "", 1, Examples(model.example, y), None)
    server = method.init_server(s)
    each = map_leaves(lambda stacked: stacked[0], method.send_each(server, torch.tensor([0]), s))
    with suppress(_PredictedError):
        state = method.init_client(c)
        down = method.send(server, s).but(**vars(each))
        method.personalize(state, down, c)
        work = method.begin(state, down, c)
        method.finish(state, work, down, c)
        return "net" in vars(work) and set(work.net.params) != model.trainable
    return True
