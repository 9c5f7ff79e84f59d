"""Checks on the text that names an optimizer. They need no PyTorch, so the commands that only look stay quick."""

from __future__ import annotations

import re

from tailorfed.errors import InputError

BUILT_IN_NAMES = ("sgd", "adam", "adamw")
_CALL = re.compile(r"(\w+|.*?: ?\w+)(\(.*\))?", re.DOTALL)


def check_built_in(text: str) -> None:
    """Refuses a user's own optimizer. Call it on any name from the network, since finding it would import code."""
    if split_name(text)[0] not in BUILT_IN_NAMES:
        raise InputError("A team takes only the built-in optimizers. Your own works only in a simulation.")


def split_name(text: str) -> tuple[str, str]:
    """Returns the name of the optimizer's class, and its arguments with their brackets."""
    call = _CALL.fullmatch(text)
    if call is None:
        raise InputError(f"The optimizer {text!r} cannot be read. Write it as in adam or 'adam(beta_1=0.5)'.")
    return call[1], call[2] or ""
