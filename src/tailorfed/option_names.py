"""Errors name an option as their caller spells it: `--batch-size` on the command line, `batch_size` in Python.

Messages are written with flags. The public functions respell them, unless a command is what called them.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from tailorfed.errors import InputError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_keeps_flags: ContextVar[bool] = ContextVar("keeps_flags", default=False)

_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)"""
_VALUE = r"""'[^']*'|"[^"]*"|[\w./-]+[=:][\w.,=:-]*\w|-?\d(?:[\d.,]*\d)?\b|(?:none|all)\b"""
# Quoted text is the user's own, or a command. It is matched first so that it is left alone.
_FLAG = re.compile(rf"{_QUOTED}|(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?: (?P<value>{_VALUE}))?")
# A bare word after a flag is its value only in advice such as "Add --runtime ray."
_ADVICE = re.compile(
    r"\b((?:[Aa]dd|[Uu]se|[Tt]ry|[Gg]ive|with|without) --[a-z-]+) (?!too\b|instead\b)([a-z][\w-]*)(?=[.,](?: |$)|$)"
)
_NUMBER = re.compile(r"-?[\d.]+")


def flag(option: str) -> str:
    """Returns an option as the command line spells it."""
    return "--" + option.replace("_", "-")


def given_keywords(arguments: Mapping[str, Any], options: Collection[str]) -> dict[str, Any]:
    """Returns those of a function's arguments that are options and were given. It gets them from `locals()`."""
    return {name: value for name, value in arguments.items() if name in options and value is not None}


def in_python(message: str, parameters: Collection[str] = ()) -> str:
    """Returns the message with each flag spelled as a keyword argument.

    `parameters` are the called function's. Where a flag is repeated, as --method is, they have its plural.

    >>> in_python("--batch-size cannot be 0. Add --set ditto.lam=0.1 or --no-baselines.")
    '`batch_size` cannot be 0. Add `set={"ditto.lam": 0.1}` or `baselines=False`.'
    """
    message = _ADVICE.sub(r'\1 "\2"', message)
    return _FLAG.sub(lambda match: _keyword(match, parameters), message)


def _keyword(match: re.Match[str], parameters: Collection[str]) -> str:
    if match["name"] is None:
        return match[0]
    name = match["name"].replace("-", "_")
    if f"{name}s" in parameters and name not in parameters:
        name += "s"
    value = match["value"]
    if name.startswith("no_"):
        rest = f" {value}" if value else ""
        return f"`{name.removeprefix('no_')}=False`{rest}"
    if value is None:
        return f"`{name}`"
    if name == "set" and "=" in value:
        setting, _, value = value.partition("=")
        return f'`set={{"{setting}": {_literal(value)}}}`'
    return f"`{name}={_literal(value)}`"


def _literal(value: str) -> str:
    is_literal = value[0] in "'\"" or _NUMBER.fullmatch(value)
    return value if is_literal else f'"{value}"'


@contextmanager
def keeping_flags() -> Iterator[None]:
    """Leaves the flags in all errors that are raised inside."""
    token = _keeps_flags.set(True)
    try:
        yield
    finally:
        _keeps_flags.reset(token)


def python_api(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks a public function, whose errors then name keyword arguments."""

    @functools.wraps(function)
    def respelling(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if _keeps_flags.get():
            return function(*arguments, **options)
        try:
            with keeping_flags():  # only the outermost call respells
                return function(*arguments, **options)
        except InputError as error:
            error.args = (in_python(str(error), inspect.signature(function).parameters),)
            raise

    return respelling
