"""Applies the options of `team retrain` to the last training's request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tailorfed.errors import InputError, did_you_mean
from tailorfed.methods.catalogue import built_in
from tailorfed.network.task import TeamRequest

_GROUPS = ("data", "training", "set", "client_model", "stream")  # whose entries change one by one
_REPLACES = {"steps": "epochs", "epochs": "steps", "optimizer": "lr"}  # what a new value makes pointless


def changed_request(last: TeamRequest, changes: TeamRequest, left_out: Sequence[str]) -> TeamRequest:
    """Returns `last` without the options that are `left_out`, and with the fields that were given in `changes`."""
    values = last.model_dump()
    for name in left_out:
        _leave_out(values, name)
    for name in _REPLACES.keys() & changes.training.keys():
        if changes.training[name] != values["training"].get(name):
            values["training"].pop(_REPLACES[name], None)
    if changes.methods:
        values["set"] = _settings_of_others(values["set"], last, changes)
    for name, value in changes.model_dump(exclude_unset=True).items():
        values[name] = (values[name] or {}) | value if name in _GROUPS and value is not None else value
    return TeamRequest.model_validate(values)


def _leave_out(values: dict[str, Any], option: str) -> None:
    """Removes an option, which is spelled as on the command line, or one of `--set`, as in ditto.lam."""
    name = option.lstrip("-")
    places = {key: (values[group], key) for group in ("data", "training", "stream") for key in values[group] or ()}
    places |= {f"no_{key}": place for key, place in places.items() if place[0][key] is False}
    places |= {key: (values["set"], key) for key in values["set"]}
    fields = TeamRequest.model_fields
    for key in ("about", "columns", "dictionary", "methods", "model", "client_model", "set", "patience"):
        if values[key] != fields[key].default:
            places["method" if key == "methods" else key] = (values, key)
    spelled = {key.replace("_", "-"): place for key, place in places.items()}
    if name.replace("_", "-") not in spelled:
        raise InputError(f"--unset {name}: the last task has no such option. {did_you_mean(name, spelled)}")
    holder, key = spelled[name.replace("_", "-")]
    if holder is values:
        values[key] = fields[key].get_default(call_default_factory=True)
    else:
        del holder[key]


def _settings_of_others(settings: dict[str, Any], last: TeamRequest, changes: TeamRequest) -> dict[str, Any]:
    """Returns the entries of `--set` without those of the methods that the task no longer has."""
    dropped = (_method_names(last) or set(built_in())) - _method_names(changes)
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in dropped}


def _method_names(request: TeamRequest) -> set[str]:
    specs = (spec if isinstance(spec, str) else str(spec.get("name")) for spec in request.methods)
    return {name.strip() for spec in specs for name in spec.split(",")}
