"""What the form for a new team offers. It follows the options and the catalogue, so later ones appear by themselves."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import tomli_w
from pydantic import BaseModel

from tailorfed.core.contract.method import is_federated
from tailorfed.data.options import NOT_OFFERED, DataOptions
from tailorfed.evaluate.selection import ALONE
from tailorfed.experiment.planning.method_list import DEFAULT_METHODS
from tailorfed.experiment.settings.options import RunOptions
from tailorfed.experiment.settings.settings import NOT_FOR_TEAMS
from tailorfed.methods.catalogue import built_in, describe
from tailorfed.network.coordinator.admin.next_training import last_request
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.teams import Team
from tailorfed.network.coordinator.records.trainings import all_trainings
from tailorfed.network.task import DEFAULT_PATIENCE
from tailorfed.tasks import BUILT_IN_METRICS

# A member's file holds one client, public rows need a path, and without `local` nobody learns what joining gained.
_LEFT_OUT = NOT_FOR_TEAMS | {"client", "public", "baselines"} | NOT_OFFERED


def task_choices() -> dict[str, Any]:
    training = _options(RunOptions, _LEFT_OUT)
    training["metric"] |= {"choices": list(BUILT_IN_METRICS), "help": "What picks the best round and method"}
    return {
        "data": _options(DataOptions, _LEFT_OUT),
        "training": training,
        "patience": DEFAULT_PATIENCE,
        "methods": [
            describe(kind) | {"default": name in DEFAULT_METHODS, "sends_samples": kind.sends_samples}
            for name, kind in built_in().items()
            if is_federated(kind()) and not kind.needs_public
        ],
    }


def last_choices(home: Home, team: Team) -> dict[str, Any]:
    """Returns what the form for a team's next task begins with."""
    request = last_request(home, team).model_dump(mode="json")
    if not request["methods"]:  # so it has the default ones
        request["methods"] = [method["name"] for method in team.task.methods.values() if method["name"] != ALONE]
    if request["dictionary"] is not None:
        request["dictionary"] = tomli_w.dumps(request["dictionary"])
    has_models = any(training.has_models for training in all_trainings(home, team))
    return {"request": request, "task_id": team.task_id, "has_models": has_models}


def _options(model: type[BaseModel], left_out: Set[str]) -> dict[str, dict[str, Any]]:
    options = {}
    for name, about in model.model_json_schema()["properties"].items():
        if name not in left_out:
            form = about.get("anyOf", [about])[0]
            options[name] = {
                "type": form.get("type"),
                "choices": form.get("enum"),
                "default": about.get("default"),
                "help": about.get("description", ""),
            }
    return options
