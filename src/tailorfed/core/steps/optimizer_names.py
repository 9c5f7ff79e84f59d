"""An optimizer as the text that settings and run folders hold, such as "adam" or "my_file.py:Momentum(beta=0.5)"."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator
from typing import Any

from tailorfed.core.steps.optimizer_text import BUILT_IN_NAMES, split_name
from tailorfed.core.steps.optimizers import SGD, Adam, AdamW, Optimizer
from tailorfed.errors import InputError, did_you_mean
from tailorfed.user_code.importing import IN_MEMORY, anchored, import_named, name_for_import

BUILT_IN: dict[str, type[Optimizer]] = dict(zip(BUILT_IN_NAMES, (SGD, Adam, AdamW), strict=True))

_last_given: dict[str, type[Optimizer]] = {}  # classes from memory, of which several may have one name


def name_optimizer(optimizer: Any) -> str:
    """Returns the text from which `find_optimizer` makes an equal optimizer. It imports nothing.

    Args:
        optimizer: An `Optimizer`, a subclass of it, or such a text.
    """
    if isinstance(optimizer, str):
        name, arguments = split_name(optimizer)
        if name not in BUILT_IN and ":" not in name:
            hint = did_you_mean(name, BUILT_IN)
            raise InputError(f"There is no optimizer {name!r}. {hint} Name your own as module:Class.")
        return anchored(name) + arguments
    if isinstance(optimizer, type) and issubclass(optimizer, Optimizer):
        optimizer = optimizer()
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"An optimizer is a name or a tailorfed.methods.Optimizer, not {optimizer!r}.")
    kind = type(optimizer)
    name = next((name for name, built_in in BUILT_IN.items() if built_in is kind), None) or name_for_import(kind)
    _last_given[name] = kind
    changed = [field.name for field in dataclasses.fields(kind) if getattr(optimizer, field.name) != field.default]
    arguments = ", ".join(f"{setting}={getattr(optimizer, setting)!r}" for setting in changed)
    text = f"{name}({arguments})" if changed else name
    if vars(_made(kind, text)) != vars(optimizer):
        raise InputError(f"{kind.__name__} has settings that are not dataclass fields. Add @dataclass(frozen=True).")
    return text


def find_optimizer(text: str) -> Optimizer:
    """Returns the optimizer that the text names, and imports its module if it is the user's own."""
    name, _ = split_name(text)
    if name in BUILT_IN:
        return _made(BUILT_IN[name], text)
    kind = _from_memory(name) if name.startswith(IN_MEMORY) else import_named(name)
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        raise InputError(f"{name!r} is not an optimizer. Name a subclass of tailorfed.methods.Optimizer.")
    return _made(kind, text)


def _made(kind: type[Optimizer], text: str) -> Optimizer:
    try:
        call = ast.parse("optimizer" + (split_name(text)[1] or "()"), mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("its settings need names")
        return kind(**{str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords})
    except (SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"The optimizer {text!r} cannot be made: {error}. Its settings must be named numbers, truth values or text."
        ) from None


def _from_memory(name: str) -> type[Optimizer]:
    if name in _last_given:
        return _last_given[name]
    class_name = name.removeprefix(IN_MEMORY)
    defined = [kind for kind in _subclasses(Optimizer) if kind.__name__ == class_name]
    if not defined:
        raise InputError(
            f"The optimizer {class_name} came from a Python program, and a run folder holds no code. Go on from a "
            "program that defines that class."
        )
    return defined[-1]


def _subclasses(kind: type[Optimizer]) -> Iterator[type[Optimizer]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
