"""A member's part of a warm start: the weights that it does not share begin as its earlier model had them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tailorfed.clients.contract import brings_client
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.weights import Weights
from tailorfed.experiment.output.reporting import read_results
from tailorfed.store.models import ModelReader
from tailorfed.store.run_folder import RunFolder
from tailorfed.store.trainings import MemberTrainings


def from_own_models(plans: Mapping[str, Plan], trainings: MemberTrainings, earlier: int) -> dict[str, Plan]:
    """Returns the plans with the member's models of training `earlier` as their initial weights, where it has them."""
    started = dict(plans)
    if earlier not in trainings.numbers:
        return started
    folder = RunFolder(trainings.folder_of(earlier))
    methods = read_results(folder)["methods"]
    for label, plan in plans.items():
        if methods.get(label, {}).get("status") == "ok" and not brings_client(plan.method):
            started[label] = _starting_from(plan, ModelReader(folder.method(list(methods), label).models).weights(0))
    return started


def _starting_from(plan: Plan, learned: Weights) -> Plan:
    model = plan.models[0].with_copied_weights()
    fitting = {
        name: learned[name].to(first)
        for name, first in model.initial.items()
        if name in learned and learned[name].shape == first.shape
    }
    model.initial = model.initial | fitting
    return replace(plan, models=(model,))
