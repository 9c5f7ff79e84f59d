"""From a run's settings to the protection of its plans, and the defaults of a privacy budget."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.core.method import Method
from tailorfed.core.optimizer_names import find_optimizer
from tailorfed.core.plan import Plan
from tailorfed.core.protection import Budget, Protection, ProtectionError
from tailorfed.core.search import sharing_plan
from tailorfed.core.training import Training
from tailorfed.data.options import flag
from tailorfed.experiment.settings.input_sizes import InputSizes
from tailorfed.experiment.settings.protection_options import DEFAULT_DELTA, DEFAULT_MIN_MEMBERS, DEFAULT_TRIM
from tailorfed.experiment.settings.settings import Settings
from tailorfed.methods import Auto
from tailorfed.privacy import accounting
from tailorfed.privacy.extra import check_installed
from tailorfed.privacy.refusals import check_method, check_plan

# For inputs of unit scale, which get this step size: the noise that a default clip allows in a weight, and its caps.
_USUAL_LR = 0.15
_NOISE_IN_A_WEIGHT = 0.15
_LONGEST_UPDATE = 1.0
_LONGEST_GRADIENT = 3.0


def protection_of(settings: Settings, clients: int = 1, methods: int = 1) -> Protection | None:
    """`methods` share the budget. Refuses options that do nothing, or that cannot be kept together."""
    _check_options(settings)
    budget = None
    if settings.protection.dp_epsilon:
        level = settings.protection.dp_level or "client"
        delta = settings.protection.dp_delta or DEFAULT_DELTA
        rate = (
            min(settings.scheduling.sample / clients, 1) if settings.scheduling.sample and level == "client" else None
        )
        # Until a team has settled the clip and the rounds, its plans only serve to refuse early.
        clip = settings.protection.dp_clip or 1.0
        rounds = settings.protection.dp_rounds or 1
        budget = Budget(settings.protection.dp_epsilon, delta, level, clip, rounds, methods, rate)
    given: dict[str, Any] = {"min_members": DEFAULT_MIN_MEMBERS, "trim": DEFAULT_TRIM}
    given |= settings.flat(include={"min_members", "threshold", "trim", "max_update"}, exclude_none=True)
    hiding: Any = "secure-sum" if settings.protection.secure_sum else "encrypt" if settings.protection.encrypt else None
    protection = Protection(hiding, budget=budget, rule=settings.protection.aggregate or "mean", **given)
    return protection if protection.changes_combining or budget else None


def _check_options(s: Settings) -> None:
    is_hidden = s.protection.secure_sum or s.protection.encrypt
    is_robust = s.protection.aggregate not in (None, "mean")
    of_clients = s.protection.dp_epsilon and s.protection.dp_level != "row"
    hiding = "--secure-sum" if s.protection.secure_sum else "--encrypt"
    needs = {
        "min_members": (is_hidden, "--secure-sum or --encrypt"),
        "threshold": (s.protection.secure_sum, "--secure-sum"),
        **dict.fromkeys(("dp_delta", "dp_level", "dp_clip", "dp_rounds"), (s.protection.dp_epsilon, "--dp-epsilon")),
        "trim": (s.protection.aggregate == "trimmed-mean", "--aggregate trimmed-mean"),
        "max_update": (s.protection.aggregate == "clipped-mean", "--aggregate clipped-mean"),
    }
    for name, (is_met, option) in needs.items():
        if getattr(s.protection, name) is not None and not is_met:
            raise ProtectionError(f"{flag(name)} does nothing without {option}. Add that, or leave it out.")
    clashes = {
        "--secure-sum and --encrypt are two ways to hide the same updates. Keep one.": s.protection.secure_sum
        and s.protection.encrypt,
        f"--aggregate {s.protection.aggregate} must see each update, and {hiding} hides them. Keep one.": is_robust
        and is_hidden,
        f"--aggregate {s.protection.aggregate} cannot be accounted for at the client level, where updates are "
        "clipped anyway. Leave it out, or add --dp-level row.": is_robust and of_clients,
        f"Under client-level privacy --sample is by chance, so a round could be too small for {hiding}. Leave out "
        "--sample.": of_clients and is_hidden and s.scheduling.sample,
        "--profiles lets the clock decide who takes part, which --dp-epsilon does not account for. Leave it "
        "out.": s.protection.dp_epsilon and s.scheduling.profiles,
        "Ray replays a lost actor's rounds, and the noise of --dp-level row cannot be replayed. Use --runtime "
        "local.": s.protection.dp_level == "row" and s.machine.runtime == "ray",
    }
    for reason in [reason for reason, applies in clashes.items() if applies]:
        raise ProtectionError(reason)


def check_extra(settings: Settings) -> None:
    if protection := protection_of(settings):
        check_installed(protection)


def within_protection(settings: Settings, methods: Iterable[Method]) -> list[Method]:
    """A secure sum carries auto's whole search. Under the other protections it has one shared model."""
    protection = protection_of(settings)
    if protection is None:
        return list(methods)
    is_limited = protection.budget or protection.hiding != "secure-sum"
    return [replace(own, one_shared=True) if is_limited and isinstance(own, Auto) else own for own in methods]


def protected(plan: Plan, settings: Settings, methods: int = 1) -> Plan:
    protection = protection_of(settings, plan.problem.clients, methods)
    if protection is None or not plan.method.uplink:
        return plan
    sending = sharing_plan(plan)
    check_method(sending.method, protection, plan.schedule is not None)
    check_plan(sending, protection)
    model = sending.models[0]
    return replace(plan, protection=replace(protection, untrained=frozenset(model.initial) - model.trainable))


def with_budget(settings: Settings, sizes: InputSizes | np.ndarray) -> Settings:
    """`settings` have their other defaults settled.

    The default clip follows from row counts alone. Noise grows with it, so a small budget takes small steps.
    """
    check_extra(settings)
    if not (protection := protection_of(settings)) or not (budget := protection.budget):
        return settings
    assert settings.training.rounds and settings.training.lr
    if isinstance(sizes, np.ndarray):
        sizes = InputSizes.of(sizes, [], settings.training.batch_size)
    rounds = settings.protection.dp_rounds or settings.training.rounds
    noise = rounds * accounting.client_noise(replace(budget, rounds=1, rate=None))
    # Larger inputs get smaller steps. By the root of that they magnify noise, lengthen gradients and shorten updates.
    lr = Training(
        settings.training.lr, settings.training.batch_size, optimizer=find_optimizer(settings.training.optimizer)
    ).plain_lr
    scale = min(lr / _USUAL_LR, 1) ** 0.5
    if budget.level == "client":
        noise = noise / sizes.holders
        longest = _LONGEST_UPDATE * scale
    else:
        steps = (
            settings.training.steps * sizes.holders**0.5
            if settings.training.steps
            else settings.training.epochs * sizes.batches_norm
        )
        noise *= lr * steps / sizes.rows
        longest = min(_LONGEST_GRADIENT / scale, 100)
    clip = settings.protection.dp_clip or float(f"{min(_NOISE_IN_A_WEIGHT * scale / noise, longest):.2g}")
    return settings.but(dp_clip=clip, dp_rounds=rounds, rounds=min(settings.training.rounds, rounds))
