"""The remedies by name, and which of them a method gets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Protocol

from tailorfed.core.contract.capabilities import FollowsDrift, capability
from tailorfed.core.contract.method import Method
from tailorfed.errors import InputError, did_you_mean
from tailorfed.streams.remedies.concept_replay import ConceptReplay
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
_PARTS_OF_METHODS: dict[str, Callable[[Any], Remedy]] = {ConceptReplay.name: ConceptReplay}


class BringsRemedy(Protocol):
    """A method whose clients need a remedy of its own in a stream. The remedy is made from the method."""

    stream_remedy: ClassVar[str]


def make_remedies(spec: str, settings: Mapping[str, Mapping[str, Any]]) -> tuple[Remedy, ...]:
    """Returns the remedies that `spec` names.

    Args:
        spec: A name, several names joined with +, or "none".
        settings: The settings of each remedy, by its name.

    Examples:
        >>> make_remedies("replay+ewc", {"replay": {"memory": 50}})
        (Replay(memory=50), EWC(lam=30.0, sample=100))
    """
    if spec == NONE:
        return ()
    names = dict.fromkeys(part.strip() for part in spec.split("+"))
    remedies = tuple(_make_remedy(name, settings.get(name, {})) for name in names)
    if len(remedies) > 1 and any(isinstance(remedy, TaskRemedy) for remedy in remedies):
        raise InputError(f"--remedy {spec} joins one that has tasks to another. Compare them with a comma instead.")
    return remedies


def _make_remedy(name: str, settings: Mapping[str, Any]) -> Remedy:
    if name not in REMEDIES:
        raise InputError(f"There is no remedy {name!r}. {did_you_mean(name, [NONE, *REMEDIES], most=20)}")
    known = [field.name for field in fields(REMEDIES[name])]
    for setting in settings:
        if setting not in known:
            raise InputError(f"{name} has no setting {setting!r}. {did_you_mean(setting, known)}")
    return REMEDIES[name](**settings)


def follows_drift(method: Method) -> bool:
    """Returns whether the method responds to drift itself, and so takes no remedy."""
    return capability(method, FollowsDrift) is not None


def remedies_for(method: Method, chosen: tuple[Remedy, ...]) -> tuple[Remedy, ...]:
    """Returns the remedies that act on a method: those that the user has chosen, and any that it brings."""
    if chosen and follows_drift(method):
        raise InputError(
            f"{method.name} has its own answer to drift, which {chosen[0].name} would undo. Leave one out."
        )
    if declared := capability(method, BringsRemedy):
        return *chosen, _PARTS_OF_METHODS[declared.stream_remedy](method)
    return chosen
