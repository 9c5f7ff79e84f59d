"""The planner's checks that a protection can be kept. Each refusal names the reason, and what would work."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, TypeVar

from tailorfed.core.method import Method, overrides
from tailorfed.core.plan import Plan
from tailorfed.core.protection import Protection, ProtectionError
from tailorfed.core.uplink import Each, Sum
from tailorfed.privacy import trials
from tailorfed.privacy.row_gradients import RowsNeededError

T = TypeVar("T")
_FIRST_ROUNDS = range(1, 1001)
_INSTEAD = "Use auto, ditto, fedper or pfedme"
_CLIENT_LEVEL = "client-level privacy (--dp-epsilon)"
_ROW_LEVEL = "row-level privacy (--dp-level row)"


def check_method(method: Method, protection: Protection, has_schedule: bool) -> None:
    """What can be refused without a model."""
    option = _name(protection)
    if method.needs_pooled:
        _refuse(method, option, "it needs all rows in one place")
    if has_schedule:
        _refuse(method, option, "it needs whole rounds at one server", f"{_INSTEAD}, without --schedule")
    if method.sends_samples and (protection.budget or protection.hiding):
        _refuse(method, option, "it sends raw rows", f"{_INSTEAD}, without --augment faug")
    if protection.changes_combining:
        for field, rule in method.uplink.items():
            if isinstance(rule, Each):
                _refuse(method, option, f"its server needs each client's own {field!r}, and not just a mean")
            if isinstance(rule, Sum) and (protection.of_clients or protection.rule != "mean"):
                _refuse(method, _of_updates(protection), f"{field!r} is a sum, and not a mean of updates")
    if protection.hiding and method.replies_by_group:
        _refuse(method, option, "the sum of a group with one member is that member's model")
    if protection.hiding == "encrypt" and overrides(method, "send_each"):
        _refuse(method, option, "its server must read the sum to make each client's message", "Use --secure-sum")
    if (budget := protection.of_clients) and budget.rate and any(map(method.asks_everyone, _FIRST_ROUNDS)):
        _refuse(method, _CLIENT_LEVEL, "in some rounds it asks everyone", "Leave out --sample")


def check_enough(protection: Protection, senders: int) -> None:
    if protection.hiding and senders < protection.min_members:
        raise ProtectionError(
            f"--{protection.hiding} hides an update among at least {protection.min_members}, but a round has only "
            f"{senders}. Bring in more, or lower --min-members."
        )


def check_plan(plan: Plan, protection: Protection) -> None:
    method = plan.method
    model = plan.models[0]
    check_enough(protection, plan.sample or plan.problem.clients)
    is_clipped = protection.of_clients or protection.rule == "clipped-mean"
    if is_clipped and (field := _tried(trials.field_without_a_namesake, plan)):
        _refuse(method, _of_updates(protection), f"{field!r} is no update to something that the server sent")
    if protection.of_clients and model.norms - model.trainable - set(method.personal(model)):
        _refuse(method, _CLIENT_LEVEL, "noise would spoil batch norm's statistics", "Use fedbn, or group or layer norm")
    if protection.hiding == "encrypt" and _tried(trials.changes_form, plan):
        _refuse(method, "--encrypt", "its server's state changes its form", "Use --secure-sum")
    if protection.of_rows:
        if any(map(trials.couples_rows, plan.models)):
            reason = "the model mixes the rows of a batch, as batch norm does"
            _refuse(method, _ROW_LEVEL, reason, "Use a model with group or layer norm")
        _tried(trials.check_private_rounds, plan)


def _tried(trial: Callable[[Plan], T], plan: Plan) -> T:
    try:
        return trial(plan)
    except RowsNeededError as error:
        _refuse(plan.method, _ROW_LEVEL, str(error))
    except Exception as error:
        _refuse(plan.method, "a protection", f"it fails for a made-up client ({type(error).__name__}: {error})")


def _name(protection: Protection) -> str:
    if protection.hiding:
        return f"--{protection.hiding}"
    return _of_updates(protection) if protection.changes_combining else _ROW_LEVEL


def _of_updates(protection: Protection) -> str:
    return _CLIENT_LEVEL if protection.of_clients else f"--aggregate {protection.rule}"


def _refuse(method: Method, option: str, reason: str, mend: str = _INSTEAD) -> NoReturn:
    raise ProtectionError(f"{method.name} cannot run with {option}: {reason}. {mend}.") from None
