"""Finding methods by name."""

from __future__ import annotations

import inspect
import sys
import typing
from dataclasses import fields
from typing import Any, Literal

from tailorfed.core.contract.method import Method
from tailorfed.core.contract.uplink import Each
from tailorfed.errors import InputError, did_you_mean
from tailorfed.user_code.importing import import_named


def built_in() -> dict[str, type[Method]]:
    """Returns every method that the package exports, by name."""
    exported = vars(sys.modules[__package__]).values()
    kinds = [kind for kind in exported if isinstance(kind, type) and issubclass(kind, Method) and kind is not Method]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: kind.name)}


def find_method(name: str) -> type[Method]:
    """Returns a built-in method by its name, or the user's own by `module:Class`."""
    if ":" in name:
        kind = import_named(name)
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise InputError(f"{name!r} is not a method. Name a subclass of tailorfed.methods.Method.")
        return kind
    known = built_in()
    plain = name.strip().lower().replace("_", "-")
    if plain not in known:
        raise InputError(f"There is no method {name!r}. {did_you_mean(name, known, most=50)}")
    return known[plain]


def describe(kind: type[Method]) -> dict[str, Any]:
    """Returns what `tailorfed methods` and the docs say of a method."""
    hints = typing.get_type_hints(kind)
    text = (inspect.getdoc(kind) or "").partition("\n\nArgs:")[0]  # the settings are listed by themselves
    return {
        "name": kind.name,
        "summary": text.partition("\n")[0],
        "description": text,
        "tasks": list(kind.tasks),
        "mixed_models": kind.mixed_models,
        "needs_public": kind.needs_public,
        "most_clients": kind.most_clients,
        "server_sees": _server_sees(kind),
        "settings": {
            field.name: {
                "default": field.default,
                "help": field.metadata.get("help", ""),
                "choices": typing.get_args(hints[field.name])
                if typing.get_origin(hints[field.name]) is Literal
                else None,
            }
            for field in fields(kind)
        },
    }


def _server_sees(kind: type[Method]) -> str:
    if kind.needs_pooled:
        return "all rows"
    if not kind.uplink:
        return "nothing"
    return "each upload" if any(isinstance(rule, Each) for rule in kind.uplink.values()) else "only a mean or sum"
