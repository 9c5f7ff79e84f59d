"""Simulated clients that work against the others, so that the harm can be measured."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.core.planning.protection import Scaling
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.options import flag
from tailorfed.data.phrases import counted, some_of
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError
from tailorfed.experiment.planning.holding_out import choose_clients
from tailorfed.experiment.settings.options import DEFAULT_ATTACK_SCALE
from tailorfed.experiment.settings.settings import Settings


@dataclass(frozen=True)
class BadMembers:
    """The simulated bad members, of whom there may be none.

    Attributes:
        clients: Their client indices.
        flips_labels: Whether they train on flipped labels.
        scaling: How they scale their updates, if they do.
        warnings: What the user is told of them.
    """

    clients: Sequence[int] = ()
    flips_labels: bool = False
    scaling: Scaling | None = None
    warnings: tuple[str, ...] = ()


def choose_bad_members(names: Sequence[str], settings: Settings) -> BadMembers:
    """Returns the bad members that the settings ask for among these clients."""
    options = settings.attacks
    if options.bad_members is None:
        for option in ("attack", "attack_scale"):
            if getattr(options, option) is not None:
                raise InputError(f"{flag(option)} is for simulated bad members. Add --bad-members 0.2.")
        return BadMembers()
    if options.attack_scale is not None and options.attack != "scale-update":
        raise InputError("--attack-scale does nothing without --attack scale-update. Add that, or leave it out.")
    bad = choose_clients(options.bad_members, names, settings.training.seed, "bad member", "--bad-members")
    if len(bad) == len(names):
        raise InputError(f"--bad-members leaves none of the {len(names):,} clients honest. Name fewer.")
    scaling = None
    deed = "trained on flipped labels"
    if options.attack == "scale-update":
        factor = DEFAULT_ATTACK_SCALE if options.attack_scale is None else options.attack_scale
        scaling = Scaling(frozenset(bad), factor)
        deed = f"sent {factor:g} times the true update"
    who = f"{counted(len(bad), 'simulated bad member')} ({some_of([names[number] for number in bad])})"
    return BadMembers(bad, scaling is None, scaling, (f"{who} {deed}. They are not scored.",))


def flipped_targets(y: np.ndarray, schema: Schema) -> np.ndarray:
    """Returns the classes in reverse order, or the numbers mirrored at their mean."""
    if schema.task.has_classes:
        return schema.outputs - 1 - y
    if not schema.task.is_least_squares:  # only a standardized target has its negative as its mirror image
        raise InputError(f"The targets of {schema.task} have no opposite to flip to. Use --attack scale-update.")
    return -y


def with_bad_members(federation: Federation, settings: Settings) -> tuple[Federation, Scaling | None]:
    """Returns the rows with the bad members' labels, and without their validation and test rows.

    Selection and scores are then those of the honest clients.
    """
    bad = choose_bad_members(federation.clients, settings)
    if not bad.clients:
        return federation, None
    train = federation.train
    if bad.flips_labels:
        flipped = flipped_targets(train.y, federation.schema)
        train = replace(train, y=np.where(np.isin(train.owners, bad.clients), flipped, train.y))
    val = _without(federation.val, bad.clients)
    test = _without(federation.test, bad.clients)
    warnings = (*federation.warnings, *bad.warnings)
    return replace(federation, train=train, val=val, test=test, warnings=warnings), bad.scaling


def _without(rows: Rows, clients: Collection[int]) -> Rows:
    kept = ~np.isin(rows.owners, list(clients))
    sizes = rows.sizes
    sizes[list(clients)] = 0
    return rows.take(kept, np.cumsum([0, *sizes]))
