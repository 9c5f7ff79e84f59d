"""Finding a method's functions that were meant for the contract, but have another name and so are never called."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tailorfed.core.contract.method import Method

# What other frameworks and papers call them.
_USUAL_NAMES = {
    "update": ("aggregate", "aggregate_fit", "aggregate_parameters", "server_update", "server_step"),
    "step": ("train_step", "training_step", "local_step", "local_update", "client_update", "train", "fit", "loss"),
    "send": ("broadcast", "configure_fit", "send_models"),
    "personalize": ("fine_tune", "adapt"),
}


def check_function_names(method: Method) -> None:
    """Raises `AssertionError` for each function that nothing calls, and whose name is like one of the contract's."""
    classes = [kind for kind in type(method).__mro__ if kind not in Method.__mro__]
    members = [inspect.unwrap(_function_of(member)) for kind in classes for member in vars(kind).values()]
    used = {name for member in members if inspect.isfunction(member) for name in _names_in(member.__code__)}
    meanings = {name: name for name, _ in inspect.getmembers(Method, inspect.isfunction) if not name.startswith("_")}
    meanings |= {usual: name for name, usual_names in _USUAL_NAMES.items() for usual in usual_names}
    users_classes = [kind for kind in classes if not kind.__module__.startswith("tailorfed.")]
    defined = {name for kind in users_classes for name in vars(kind) if inspect.ismethod(getattr(method, name, None))}
    inherited = {name for kind in type(method).__mro__ if kind not in users_classes for name in vars(kind)}
    faults = []
    for name in sorted(defined - used - inherited):
        for close in difflib.get_close_matches(name, meanings, n=1, cutoff=0.8):
            if meanings[close] not in defined:
                faults.append(f"Nothing calls {name!r}. Did you mean {meanings[close]!r}?")
    if faults:
        raise AssertionError(" ".join(faults))


def _function_of(member: Any) -> Any:
    return member.fget if isinstance(member, property) else member


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
