"""The reference of the commands, made from the command line's own definitions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import typer.main
from markup import escape, table

from tailorfed.cli.commands import app

# A command that has more of `run`'s options than this lists their names, and links to their descriptions.
_MOST_REPEATED = 20


def commands() -> str:
    found = dict(_walk("tailorfed", typer.main.get_command(app)))
    run = found["tailorfed run"]
    run_options = {_identity(option) for option in run.params}
    sections = []
    for name, command in found.items():
        repeated = [option for option in command.params if _identity(option) in run_options]
        if command is run or len(repeated) <= _MOST_REPEATED:
            repeated = []
        sections.append(_section(name, command, repeated))
    return "\n\n".join(sections)


def _walk(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(command, "commands"):
        for child_name, child in command.commands.items():
            yield from _walk(f"{name} {child_name}", child)
    else:
        yield name, command


def _identity(option: Any) -> tuple[str, str]:
    return option.opts[0], option.help


def _section(name: str, command: Any, repeated: list[Any]) -> str:
    parts = [f"## {name}", escape(command.help), f"```text\n{_usage(name, command)}\n```"]
    described = [option for option in command.params if option not in repeated]
    if described:
        parts.append(
            table([{"Parameter": f"`{_spelling(option)}`", "Meaning": _meaning(option)} for option in described])
        )
    if repeated:
        names = ", ".join(f"`{option.opts[0]}`" for option in repeated if not _is_argument(option))
        parts.append(f"It also takes these options of [`run`](#tailorfed-run): {names}.")
    return "\n\n".join(parts)


def _usage(name: str, command: Any) -> str:
    words = [name]
    for option in command.params:
        if option.required:
            words.append(_spelling(option))
        elif _is_argument(option):
            words.append(f"[{_spelling(option)}]")
    if any(not option.required and not _is_argument(option) for option in command.params):
        words.append("[OPTIONS]")
    return " ".join(words)


def _is_argument(option: Any) -> bool:
    return option.param_type_name == "argument"


def _spelling(option: Any) -> str:
    value = option.metavar or option.name.upper()
    if _is_argument(option):
        return value
    if option.is_flag:
        return " / ".join(option.opts + option.secondary_opts)
    return f"{option.opts[0]} {value}"


def _meaning(option: Any) -> str:
    meaning = option.help or ""
    if option.default:
        meaning += f" (default: `{option.default}`)"
    if option.envvar:
        meaning += f" (or set `{option.envvar}`)"
    return meaning
