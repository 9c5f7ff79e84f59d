"""The option --augment, which puts faug or data-sharing beneath a run's methods."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tailorfed.core.method import Method
from tailorfed.errors import InputError
from tailorfed.experiment.planning.method_list import make_method
from tailorfed.experiment.settings.settings import Settings
from tailorfed.methods.augmented import Augmentation, Augmented


def augmented(settings: Settings, method: Method) -> Method:
    """The method as it trains. Baselines, references and the augmentations themselves stay as they are."""
    if settings.training.augment is None or isinstance(method, Augmented) or not _takes_it(settings, method):
        return method
    return _augmentation(settings.training.augment, settings.augment_settings).beneath(method)


def tune_augment(
    settings: Settings, changes: Mapping[str, Any], methods: Collection[Method]
) -> tuple[Settings, Mapping[str, Any]]:
    """Takes from `--set` what is for `--augment`. Returns the changes that are left for the `methods`."""
    name = settings.training.augment
    if name is None and settings.augment_settings:
        raise InputError("augment_settings are given, but no augment. Add --augment, or leave them out.")
    if name is None or not isinstance(changes, Mapping):
        return settings, changes
    if not any(_takes_it(settings, method) for method in methods):
        raise InputError(
            f"--augment applies to none of the methods: it leaves baselines as they are. Add one such as ditto, or for "
            f"FedAvg on augmented rows use --method {name}."
        )
    runs_alone = any(own.name == name for own in methods)
    alone_only = _augmentation(name, {}).alone_only
    own = {key: value for key, value in changes.items() if key.rpartition(".")[0] == name}
    tuned = dict(settings.augment_settings)
    for key, value in own.items():
        setting = key.rpartition(".")[2].replace("-", "_")
        values = value if isinstance(value, list) else [value]
        if setting in alone_only and not runs_alone:
            raise InputError(f"--set {key} is for {name} by itself, not beneath a method. Add --method {name}.")
        if setting not in alone_only:
            if len(values) != 1:
                raise InputError(f"--set {key} tunes --augment {name}, and so takes one value. Make a run for each.")
            tuned[setting] = values[0]
    checked = {key: value for key, value in _augmentation(name, tuned).settings().items() if key in tuned}
    left = changes if runs_alone else {key: value for key, value in changes.items() if key not in own}
    return settings.but(augment_settings=checked), left


def _takes_it(settings: Settings, method: Method) -> bool:
    is_baseline = method.name == "local" or (settings.evaluation.baselines and method.name == "fedavg")
    return not (is_baseline or method.needs_pooled or isinstance(method, Augmentation))


def _augmentation(name: str, values: Mapping[str, Any]) -> Augmentation:
    made = make_method({**values, "name": name})
    assert isinstance(made, Augmentation)
    return made
