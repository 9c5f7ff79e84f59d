"""The option --augment, which adds rows to the training of a run's methods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tailorfed.core.contract.method import Method
from tailorfed.experiment.planning.baselines import is_baseline
from tailorfed.experiment.planning.method_list import make_method
from tailorfed.experiment.settings.settings import Settings
from tailorfed.methods.augmentation.augmented import Augmentation, Augmented


def augmented(settings: Settings, method: Method) -> Method:
    """Returns the method as it trains. Baselines and the augmentations themselves stay as they are."""
    name = settings.training.augment
    if name is None or isinstance(method, Augmented) or not takes_augmentation(settings, method):
        return method
    return make_augmentation(name, settings.augment_settings).beneath(method)


def takes_augmentation(settings: Settings, method: Method) -> bool:
    return not (is_baseline(settings, method) or isinstance(method, Augmentation))


def make_augmentation(name: str, values: Mapping[str, Any]) -> Augmentation:
    augmentation = make_method({**values, "name": name})
    assert isinstance(augmentation, Augmentation)
    return augmentation
