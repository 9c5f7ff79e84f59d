"""Deals the changes of `--set` to the methods, and to those that `--schedule` and `--augment` name."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tailorfed.core.contract.method import Method
from tailorfed.errors import InputError
from tailorfed.experiment.planning.augmenting import make_augmentation, takes_augmentation
from tailorfed.experiment.planning.method_list import apply_settings, make_method
from tailorfed.experiment.settings.settings import Settings

Changes = Mapping[str, Any]  # such as {"ditto.lam": 0.1}
_OF_STEPS = ("lr", "rho")  # settings of the scheduling methods that say nothing about the schedule


def apply_changes(settings: Settings, methods: list[Method], changes: Changes) -> tuple[Settings, list[Method]]:
    """Returns the settings and the methods with their parts of `changes`. A list of values makes a variant for each."""
    if not methods:
        raise InputError("There is no method to train. Name one with --method.")
    settings, changes = _tune_schedule(settings, changes, [method.name for method in methods])
    settings, changes = _tune_augment(settings, changes, methods)
    return settings, apply_settings(methods, changes)


def _tune_schedule(settings: Settings, changes: Changes, methods: Collection[str]) -> tuple[Settings, Changes]:
    """Returns the settings with what `changes` says of the schedule, and the changes left for the `methods`."""
    name = settings.scheduling.schedule
    if name is None and settings.schedule_settings:
        raise InputError("schedule_settings are given, but no schedule. Add --schedule, or leave them out.")
    if name is None or not isinstance(changes, Mapping):
        return settings, changes
    tuned, left = _split(changes, "--schedule", name, settings.schedule_settings, _OF_STEPS, name in methods)
    return settings.but(schedule_settings=tuned), left


def _tune_augment(settings: Settings, changes: Changes, methods: Collection[Method]) -> tuple[Settings, Changes]:
    """Returns the settings with what `changes` says of the augmentation, and the changes left for the `methods`."""
    name = settings.training.augment
    if name is None and settings.augment_settings:
        raise InputError("augment_settings are given, but no augment. Add --augment, or leave them out.")
    if name is None or not isinstance(changes, Mapping):
        return settings, changes
    if not any(takes_augmentation(settings, method) for method in methods):
        raise InputError(
            f"--augment applies to none of the methods: it leaves baselines as they are. Add one such as ditto, or for "
            f"FedAvg on augmented rows use --method {name}."
        )
    is_a_method_too = any(method.name == name for method in methods)
    only_alone = make_augmentation(name, {}).alone_only
    tuned, left = _split(changes, "--augment", name, settings.augment_settings, only_alone, is_a_method_too)
    return settings.but(augment_settings=tuned), left


def _split(
    changes: Changes, option: str, name: str, stored: Changes, only_alone: Collection[str], is_a_method_too: bool
) -> tuple[dict[str, Any], Changes]:
    """Returns the checked settings of the method that `option` names, and the remaining changes.

    The settings in `only_alone` apply only where that method also runs by itself.
    """
    named = {key: value for key, value in changes.items() if key.rpartition(".")[0] == name}
    tuned = dict(stored)
    for key, value in named.items():
        setting = key.rpartition(".")[2].replace("-", "_")
        values = value if isinstance(value, list) else [value]
        if setting in only_alone:
            if not is_a_method_too:
                raise InputError(f"--set {key} is for {name} by itself, not for {option}. Add --method {name}.")
        elif len(values) == 1:
            tuned[setting] = values[0]
        else:
            raise InputError(f"--set {key} tunes {option} {name}, and so takes one value. Make a run for each.")
    checked = make_method({**tuned, "name": name}).settings()
    left = {key: value for key, value in changes.items() if is_a_method_too or key not in named}
    return {setting: value for setting, value in checked.items() if setting in tuned}, left
