"""Simulated clients that work against the others, so that the harm can be measured."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tailorfed.core.protection import Scaling
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.options import flag
from tailorfed.data.phrases import counted, some_of
from tailorfed.errors import InputError
from tailorfed.experiment.new_clients.holding_out import choose_clients
from tailorfed.experiment.settings.options import DEFAULT_ATTACK_SCALE
from tailorfed.experiment.settings.settings import Settings


def with_bad_members(federation: Federation, settings: Settings) -> tuple[Federation, Scaling | None]:
    """They lose their validation and test rows, so that selection and scores are the honest clients'."""
    if settings.attacks.bad_members is None:
        if (
            option := "attack"
            if settings.attacks.attack
            else "attack_scale"
            if settings.attacks.attack_scale is not None
            else None
        ):
            raise InputError(f"{flag(option)} is for simulated bad members. Add --bad-members 0.2.")
        return federation, None
    if settings.attacks.attack_scale is not None and settings.attacks.attack != "scale-update":
        raise InputError("--attack-scale does nothing without --attack scale-update. Add that, or leave it out.")
    names = federation.clients
    bad = choose_clients(settings.attacks.bad_members, names, settings.training.seed, "bad member", "--bad-members")
    if len(bad) == len(names):
        raise InputError(f"--bad-members leaves none of the {len(names):,} clients honest. Name fewer.")
    train = federation.train
    scaling = None
    deed = "trained on flipped labels"
    if settings.attacks.attack == "scale-update":
        factor = DEFAULT_ATTACK_SCALE if settings.attacks.attack_scale is None else settings.attacks.attack_scale
        scaling = Scaling(frozenset(bad), factor)
        deed = f"sent {factor:g} times the true update"
    else:  # a target is standardized, so its mirror image is its negative
        flipped = federation.schema.outputs - 1 - train.y if federation.schema.task == "classification" else -train.y
        train = replace(train, y=np.where(np.isin(train.owners, bad), flipped, train.y))
    note = (
        f"{counted(len(bad), 'simulated bad member')} ({some_of([names[number] for number in bad])}) {deed}. "
        "They are not scored."
    )
    val = _without(federation.val, bad)
    test = _without(federation.test, bad)
    return replace(federation, train=train, val=val, test=test, warnings=(*federation.warnings, note)), scaling


def _without(rows: Rows, clients: Collection[int]) -> Rows:
    kept = ~np.isin(rows.owners, list(clients))
    sizes = rows.sizes
    sizes[list(clients)] = 0
    return rows.take(kept, np.cumsum([0, *sizes]))
