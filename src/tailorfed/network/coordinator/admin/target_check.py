"""Refuses a target that no member's file could have, before anyone is invited to it."""

from __future__ import annotations

import re

from tailorfed.data.names.spelling import name_key
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import shown
from tailorfed.errors import InputError
from tailorfed.network.task import TeamTask
from tailorfed.tasks import find_task, needs_numbers

_COMPARISON = re.compile(r"(.*?)\s*(>=|<=|==|!=|>|<)\s*(.*)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def check_target(task: TeamTask) -> None:
    """Raises `InputError` if the target is blank, is a broken comparison, or has another role too."""
    options = task.data_options()
    columns = set(map(name_key, (task.dictionary or {}).get("columns", ())))
    for target in options.targets:
        if not target.strip():
            raise InputError("--target is empty. Say which column to predict.")
        roles = {"--drop": options.drop, "--group": [options.named_group], "--time": [options.named_time]}
        for option, names in roles.items():
            if name_key(target) in map(name_key, filter(None, names)):
                raise InputError(f"Column {shown(target)} is given to both --target and {option}. Choose one.")
        if name_key(target) not in columns and (fault := _fault_of_comparison(target, options)):
            raise InputError(
                f"--target {shown(target)} {fault}. If that is a column's whole name, list it in the --dictionary."
            )


def _fault_of_comparison(target: str, options: DataOptions) -> str | None:
    compared = _COMPARISON.fullmatch(target.strip())
    if compared is None:
        return None
    column, operator, value = compared.groups()
    if not column or not value:
        return "is half a comparison: write a column, a sign and a value, as in 'num>0'"
    if operator not in ("==", "!=") and not _NUMBER.fullmatch(value.strip("'\" ")):
        return f"must compare with a number, as in '{column}>0.5'"
    if needs_numbers(find_task(options.task)):
        return f"gives two classes, which does not fit --task {options.task}"
    return None
