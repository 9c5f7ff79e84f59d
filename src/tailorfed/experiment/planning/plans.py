"""From a run's settings to a method's plan, in a simulation or for a team."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tailorfed.core.architecture import Architecture
from tailorfed.core.context import Problem
from tailorfed.core.method import Method
from tailorfed.core.optimizer_names import find_optimizer
from tailorfed.core.plan import Plan, make_plan
from tailorfed.core.profiles import Profile
from tailorfed.core.schedules import Asynchronous, Schedule
from tailorfed.core.training import Training
from tailorfed.core.uplink import Each
from tailorfed.errors import InputError
from tailorfed.experiment.planning.augmenting import augmented
from tailorfed.experiment.planning.method_list import check_search, make_method
from tailorfed.experiment.planning.protecting import protected
from tailorfed.experiment.settings.settings import Settings
from tailorfed.methods import Auto, FedAvg
from tailorfed.methods.step_sizes import RacingFedAvg

_OF_STEPS = ("lr", "rho")  # settings of the scheduling methods that say nothing about the schedule


def plan_method(
    settings: Settings,
    method: Method,
    models: Sequence[Architecture],
    model_of: np.ndarray,
    problem: Problem,
    profiles: tuple[Profile, ...] | None = None,
    sharing_the_budget: int = 1,
) -> Plan:
    """`settings` have their defaults settled. `profiles` are from `load_profiles`."""
    if isinstance(method, Auto):
        check_search(settings, [method])
        method = replace(method, budget=method.budget or settings.training.budget)
    if type(method) is FedAvg and method.tune:
        if profiles or schedule_for(settings, method):
            raise InputError("fedavg.tune cannot run under a clock. Leave it out, and give fedavg.lr instead.")
        method = RacingFedAvg(**method.settings())
    options = {field.name: getattr(settings.training, field.name) for field in fields(Training)}
    training = Training(**options | {"optimizer": find_optimizer(settings.training.optimizer)})
    plan = make_plan(
        augmented(settings, method),
        models,
        model_of,
        training,
        problem,
        settings.scheduling.sample,
        schedule=schedule_for(settings, method),
        profiles=None if method.needs_pooled or isinstance(method, Auto) else profiles,
        deadline=settings.scheduling.deadline,
        quorum=settings.scheduling.quorum,
    )
    # Labelled public rows, and pooled ones, are on the shared scale.
    plan = replace(plan, client_scales=settings.adjusts_targets and not (problem.public_labels or method.needs_pooled))
    plan = replace(plan, mixed_scales=plan.client_scales and bool(settings.mixed_scales))
    if settings.adjusts_targets and models[0].reads_table and method.uplink and not method.sends_samples:
        plan = replace(plan, masks_rare_inputs=not settings.hides_uploads or _needs_each(plan, settings))
    return protected(plan, settings, sharing_the_budget)


def _needs_each(plan: Plan, settings: Settings) -> bool:
    """Whether the server, or an edge, has to see each client's upload."""
    method = plan.method
    takes_each = method.replies_by_group or any(isinstance(rule, Each) for rule in method.uplink.values())
    is_by_chance = bool(
        settings.scheduling.sample and settings.protection.dp_epsilon
    )  # so that a round may have a single client
    takes_each = takes_each or settings.scheduling.sample == 1 or is_by_chance
    return takes_each or plan.schedule is not None or settings.protection.aggregate not in (None, "mean")


def schedule_for(settings: Settings, method: Method) -> Schedule | None:
    """The method's own, or else the run's. Baselines, and methods that send nothing, stay synchronous."""
    is_baseline = (
        not method.uplink or method.needs_pooled or (settings.evaluation.baselines and method.name == "fedavg")
    )
    if method.schedule() or is_baseline or settings.scheduling.schedule is None:
        return method.schedule()
    return make_method({**settings.schedule_settings, "name": settings.scheduling.schedule}).schedule()


def check_timing(settings: Settings, methods: Sequence[Method], clients: int) -> None:
    """Refuses the options of a simulated clock that would do nothing."""
    schedules = [schedule_for(settings, method) for method in methods if method.uplink and not method.needs_pooled]
    if settings.scheduling.schedule and not any(
        schedule_for(settings, method) and not method.schedule() for method in methods
    ):
        raise InputError(
            "--schedule applies to none of the methods: each is a baseline or has its own. Add one such as ditto, or "
            "leave it out."
        )
    if option := "--deadline" if settings.scheduling.deadline else "--quorum" if settings.scheduling.quorum else None:
        if settings.scheduling.profiles is None:
            raise InputError(f"{option} needs devices to wait for. Add --profiles stragglers, or leave it out.")
        if all(isinstance(schedule, Asynchronous) for schedule in schedules):
            raise InputError(f"{option} is given, but none of the methods waits for a round's replies. Leave it out.")
    if (settings.scheduling.quorum or 0) > (asked := settings.scheduling.sample or clients):
        raise InputError(
            f"--quorum {settings.scheduling.quorum:g} is more than the {asked:,} clients of a round. Lower it."
        )


def tune_schedule(
    settings: Settings, changes: Mapping[str, Any], methods: Collection[str]
) -> tuple[Settings, Mapping[str, Any]]:
    """Takes from `--set` what is for `--schedule`. Returns the changes that are left for the `methods` so named."""
    name = settings.scheduling.schedule
    if name is None and settings.schedule_settings:
        raise InputError("schedule_settings are given, but no schedule. Add --schedule, or leave them out.")
    if name is None or not isinstance(changes, Mapping):
        return settings, changes
    own = {key: value for key, value in changes.items() if key.rpartition(".")[0] == name}
    tuned = dict(settings.schedule_settings)
    for key, value in own.items():
        setting = key.rpartition(".")[2].replace("-", "_")
        values = value if isinstance(value, list) else [value]
        if setting in _OF_STEPS and name not in methods:
            raise InputError(f"--set {key} is for the steps of {name} itself, not its schedule. Add --method {name}.")
        if setting not in _OF_STEPS:
            if len(values) != 1:
                raise InputError(f"--set {key} tunes --schedule {name}, and so takes one value. Make a run for each.")
            tuned[setting] = values[0]
    checked = make_method({**tuned, "name": name}).settings()
    left = changes if name in methods else {key: value for key, value in changes.items() if key not in own}
    return settings.but(**{"schedule_settings": {k: v for k, v in checked.items() if k in tuned}}), left
