"""From a task's names to methods, models and plans. Code is imported only by names that this machine's user gave."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np

from tailorfed.core.architecture import Architecture
from tailorfed.core.context import Problem
from tailorfed.core.method import Method
from tailorfed.core.plan import Plan, make_plan
from tailorfed.core.training import Training
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError
from tailorfed.experiment.client_models import build_for
from tailorfed.experiment.roster import make_method
from tailorfed.experiment.settings import Settings
from tailorfed.methods.catalogue import built_in
from tailorfed.models.build import is_builtin
from tailorfed.network.task import OWN_CODE, Task

Code = Mapping[str, str]  # from a name in the task to the `module:attribute` that stands for it here
SEEDING = threading.RLock()  # making a model seeds PyTorch's one generator, which a coordinator's teams share


def name_in_task(spec: str) -> str:
    """Without the path, which is the initiator's own business."""
    place, _, attribute = spec.rpartition(":")
    return f"{OWN_CODE}{Path(place).name.removesuffix('.py')}:{attribute}"


def task_methods(task: Task, code: Code) -> dict[str, Method]:
    methods = {}
    for label, described in task.methods.items():
        name = str(described.get("name"))
        if name not in built_in() and name not in code:
            raise InputError(_lacking("method", name, "module:Class"))
        methods[label] = method = make_method(described | {"name": code.get(name, name)})
        if method.needs_pooled:
            raise InputError(f"{method.name} needs all rows in one place, so only a simulation can run it.")
    return methods


def task_model(name: str, code: Code) -> str:
    if name not in code and (name.startswith(OWN_CODE) or not is_builtin(name)):
        raise InputError(_lacking("model", name, "module:factory"))
    return code.get(name, name)


def _lacking(kind: str, name: str, form: str) -> str:
    if not name.startswith(OWN_CODE):
        return f"The task's {kind} {name!r} is not built into this tailorfed. Upgrade tailorfed."
    return (
        f"The task's {kind} is the team's own code ({name.removeprefix(OWN_CODE)}), and a task carries none. Get the "
        f"file from the initiator, read it, and name it with --{kind} {form}."
    )


def make_plans(
    methods: Mapping[str, Method],
    model: str,
    schema: Schema,
    settings: Settings,
    problem: Problem,
    clients: Sequence[str],
    device: str = "cpu",
) -> tuple[Architecture, dict[str, Plan]]:
    """`clients` are those that this side knows: all on a coordinator, and itself on a member."""
    training = Training(**{each.name: getattr(settings, each.name) for each in fields(Training)})
    model_of = np.zeros(len(clients), np.int64)
    with SEEDING:
        built = build_for(model, schema, seed=settings.seed, head=settings.head, device=device)
        return built, {
            label: make_plan(method, [built], model_of, training, problem, settings.sample)
            for label, method in methods.items()
        }
