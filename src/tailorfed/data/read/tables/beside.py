"""Finds and parses the columns of a table that belong to its target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.names.spelling import category_key
from tailorfed.data.options import DataOptions
from tailorfed.data.outcomes.checks import check_numbers
from tailorfed.data.outcomes.columns import OUTCOME, Beside, OutcomeColumn, outcomes_among
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import Kind
from tailorfed.data.read.tables.target import (
    Target,
    TargetSpec,
    as_classes,
    check_class_count,
    check_finite,
    compare,
    find_target,
    infer_task,
    may_be_classes,
    target_kind,
)
from tailorfed.errors import InputError
from tailorfed.tasks import Task, needs_classes, needs_numbers
from tailorfed.tasks.several import SEVERAL
from tailorfed.tasks.task import EVENT

_HAPPENED = {"1", "yes", "y", "true", "t", "event", "dead", "died", "death", "deceased", "1:deceased"}
_CENSORED = {"0", "no", "n", "false", "f", "censored", "alive", "living", "survived", "0:living"}


@dataclass(frozen=True)
class RoleSpec:
    """What an option names: a column, perhaps compared with a value."""

    role: str
    spec: TargetSpec

    @property
    def column(self) -> str:
        return self.spec.column


def find_beside(raw: RawTable, options: DataOptions) -> tuple[RoleSpec, ...]:
    """Returns each of several outcomes, and then the columns beside the target."""
    outcomes = [find_target(raw, target) for target in options.targets] if options.further_targets else []
    if twice := [spec.name for at, spec in enumerate(outcomes) if spec in outcomes[:at]]:
        raise InputError(f"--target {shown(twice[0])} is given twice. Give it once.")
    beside = (find_role(raw, role, text) for role, text in options.roles.items())
    return (*(RoleSpec(OUTCOME, spec) for spec in outcomes), *beside)


def find_role(raw: RawTable, role: str, text: str) -> RoleSpec:
    option = f"--{role}"
    return RoleSpec(role, find_target(raw, text, option) if role == EVENT else TargetSpec(raw.require(text, option)))


def read_beside(
    reader: ColumnReader, specs: Sequence[RoleSpec], reading: Reading, task: Task | None, forced: Mapping[str, Kind]
) -> Beside:
    """Parses the columns. `task` is that of each outcome, if the options settle it."""
    return tuple(
        _read_outcome(reader, one.spec, reading, task, forced.get(one.column))
        if one.role == OUTCOME
        else read_role(reader, one)
        for one in specs
    )


def read_role(reader: ColumnReader, named: RoleSpec) -> OutcomeColumn:
    """Parses an event, an exposure or a weight. A row without one gets NaN."""
    spec = named.spec
    absent = reader.absent(spec.column)
    if named.role == EVENT:
        numbers = np.where(absent, np.nan, _events(reader, spec, absent))
        codes = np.nan_to_num(numbers, nan=-1).astype(np.int64)
        return OutcomeColumn(EVENT, spec.name, numbers, ("0", "1"), codes, seems_classes=True)
    if not absent.all() and reader.holds_only_words(spec.column):
        raise InputError(f"--{named.role} needs numbers, but column {shown(spec.column)} holds words. Name another.")
    numbers = reader.read({spec.column: "number"})[spec.column]
    check_numbers(named.role, spec.name, np.where(np.isnan(numbers) & ~absent, np.inf, numbers), reader.raw.where)
    return OutcomeColumn(named.role, spec.name, numbers)


def _events(reader: ColumnReader, spec: TargetSpec, absent: np.ndarray) -> np.ndarray:
    """Returns whether each row had the event. Each value must say so itself, since a member may have only one."""
    if spec.comparison:
        are_numbers = target_kind(reader, spec, None, None) == "number"
        return compare(reader, spec, reader.read({spec.column: "number"})[spec.column] if are_numbers else None, EVENT)
    cells = reader.cells(spec.column)
    texts = cells.texts.to_pylist()
    keys = [category_key(text.replace(",", ".")) for text in texts]
    if not (cells.per_row(np.array([key in _HAPPENED | _CENSORED for key in keys], bool), True) | absent).all():
        values = sorted(texts[code] for code in np.unique(cells.codes[~absent]))
        problem = "does not say which is the event" if len(values) <= 2 else "is not two-valued"
        raise InputError(
            f"The event {shown(spec.column)} has {listed(values)}, and so {problem}. Say what counts as the event, as "
            f"in --event {shown(f'{spec.column}=={values[-1]}')}. Every other row then counts as censored."
        )
    return cells.per_row(np.array([key in _HAPPENED for key in keys], bool), False)


def _read_outcome(
    whole: ColumnReader, spec: TargetSpec, reading: Reading, task: Task | None, forced: Kind | None
) -> OutcomeColumn:
    """Reads the rows that have a value, as numbers and as classes. The survey decides which they are."""
    is_known = ~whole.absent(spec.column)
    if not is_known.any():
        return OutcomeColumn.blank(spec.name, len(is_known))
    reader = ColumnReader(whole.raw.keep(is_known), reading, Remarks(), like=whole)
    numbers = None
    if target_kind(reader, spec, task, forced) == "number":
        numbers = whole.read({spec.column: "number"})[spec.column][is_known]
    check_finite(reader.raw, spec, numbers)

    def widened(values: np.ndarray, missing: float) -> np.ndarray:
        wide = np.full(len(is_known), missing, values.dtype)
        wide[is_known] = values
        return wide

    if spec.comparison:
        holds = compare(reader, spec, numbers).astype(np.int64)
        return OutcomeColumn(OUTCOME, spec.name, widened(holds * 1.0, np.nan), ("0", "1"), widened(holds, -1), True)
    seems_classes = True
    if numbers is not None and not needs_classes(task):
        values, counts = np.unique(numbers, return_counts=True)
        if needs_numbers(task) or forced == "number" or not may_be_classes(spec.column, values):
            if task is not None:
                task.check_values(numbers, spec.name)
            return OutcomeColumn(OUTCOME, spec.name, widened(numbers, np.nan))
        seems_classes = infer_task(spec.column, values, counts).has_classes
    cells = reader.cells(spec.column)
    found = as_classes(cells, cells.counts, numbers)
    if len(found.classes) > limits.MOST_CLASSES:
        check_class_count(spec.name, len(found.classes), len(reader.raw), are_numbers=numbers is not None)
    all_numbers = None if numbers is None else widened(numbers, np.nan)
    return OutcomeColumn(OUTCOME, spec.name, all_numbers, found.classes, widened(found.values, -1), seems_classes)


def stand_in(columns: Beside) -> Target:
    """Returns the first of several outcomes, with its gaps filled. The split and the search for people go by it."""
    values = outcomes_among(columns)[0].values
    known = values[~np.isnan(values)]
    return Target(SEVERAL, np.nan_to_num(values, nan=np.quantile(known, 0.5, method="lower") if len(known) else 0))
