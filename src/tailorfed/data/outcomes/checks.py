"""What an event, an exposure and a weight may be, and which tasks take them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import shown
from tailorfed.errors import InputError
from tailorfed.tasks import find_task, needs_numbers
from tailorfed.tasks.registry import task_with_role
from tailorfed.tasks.several import MOST_OUTCOMES
from tailorfed.tasks.task import EVENT, EXPOSURE, WEIGHT


def check_roles(options: DataOptions) -> None:
    """Refuses options for the target's columns that do not go together."""
    task = find_task(options.task)
    if len(options.targets) > MOST_OUTCOMES:
        raise InputError(f"There are {len(options.targets):,} targets, and the limit is {MOST_OUTCOMES}. Name fewer.")
    for role in options.roles.keys() - {WEIGHT}:
        if options.further_targets:
            raise InputError(f"--{role} goes with one --target. Make a run for each outcome.")
        if task is None or role not in task.roles:
            fitting = task_with_role(role)
            advice = f"Leave it out, or use --task {fitting}." if fitting else "Name a --task that reads it."
            raise InputError(f"--{role} does not apply to {task or 'the built-in tasks'}. {advice}")
    if options.further_targets and task is not None and task.target_columns > 1:
        raise InputError(f"--task {task} takes one --target. Make a run for each outcome.")
    if options.class_weight and (options.further_targets or needs_numbers(task)):
        raise InputError("--class-weight needs one --target of classes. Leave it out, or weigh the rows with --weight.")


def refuse_for(options: DataOptions, work: str) -> None:
    """Refuses a target of several columns for `work` that takes only one."""
    if named := options.options_beside_target:
        raise InputError(f"{named[0]} does not apply to {work}. Leave it out.")


def check_numbers(role: str, name: str, numbers: np.ndarray, where: Callable[[int], str], advice: str = "") -> None:
    """Refuses the first value that a column in this role cannot have. NaN is a missing value."""
    is_wrong, rule = {
        EVENT: ((numbers != 0) & (numbers != 1), "an event is 0 or 1"),
        EXPOSURE: (~(numbers > 0), "an exposure must be above 0"),
        WEIGHT: (~(numbers >= 0), "a weight cannot be negative"),
    }[role]
    if len(rows := np.flatnonzero((is_wrong | np.isinf(numbers)) & ~np.isnan(numbers))):
        value = numbers[rows[0]]
        advice = advice or f"leave such rows out with --missing {shown(f'{name}={value:g}')}"
        raise InputError(
            f"{where(rows[0])}: the {role} {shown(name)} is {value:g}, but {rule}. Correct it, or {advice}."
        )
