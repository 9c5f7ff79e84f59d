"""Reads the column to predict, and finds its task and its classes."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.data import limits
from tailorfed.data.names.spelling import label_key, name_words
from tailorfed.data.phrases import counted, shown
from tailorfed.data.read.files.cells import Cells
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import Kind
from tailorfed.data.schema import LabelType
from tailorfed.errors import InputError, did_you_mean
from tailorfed.tasks import CLASSIFICATION, REGRESSION, Task, needs_classes, needs_numbers

_COMPARISON = re.compile(r"(.+?)\s*(>=|<=|==|!=|>|<)\s*(.+)")
_OPERATORS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_CLASS_WORDS = {"class", "label", "category", "activity", "type", "digit", "species"}
_FRACTION = re.compile(r"[0-9]+\.0*[1-9][0-9]*")
_MOST_ANYHOW = 10  # whole numbers that are taken for classes
_MOST_NUMBERED = 30  # the same, if they count from 0 or 1
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class TargetSpec:
    """What `--target` asks for: a column, perhaps compared with a value."""

    column: str
    comparison: str | None = None
    value: str = ""

    @property
    def name(self) -> str:
        return f"{self.column}{self.comparison or ''}{self.value}"


@dataclass(frozen=True)
class Target:
    """A parsed target: numbers, or class numbers with the classes' names."""

    task: Task
    values: np.ndarray
    classes: tuple[str, ...] = ()
    label_type: LabelType = "float"


def possible_columns(target: str) -> tuple[str, ...]:
    """Returns the names that `--target` may stand for: `n>0` is a column, or a comparison of `n`."""
    compared = _COMPARISON.fullmatch(target)
    return (target, compared[1]) if compared else (target,)


def find_target(raw: RawTable, target: str, option: str = "--target") -> TargetSpec:
    """Returns the column that the option names, with its comparison if it has one."""
    compared = _COMPARISON.fullmatch(target)
    if raw.find(target) is not None or not compared:
        return TargetSpec(raw.require(target, option))
    return TargetSpec(raw.require(compared[1], option), compared[2], compared[3].strip("'\" "))


def target_kind(reader: ColumnReader, target_spec: TargetSpec, task: Task | None, forced: Kind | None) -> Kind:
    """Returns whether the target column is read as numbers or as categories."""
    if target_spec.comparison and needs_numbers(task):
        raise InputError(f"--target {shown(target_spec.name)} gives two classes, so leave out --task {task}.")
    if target_spec.comparison in ("==", "!=") and not _NUMBER.fullmatch(target_spec.value):
        return "category"
    if (
        needs_classes(task)
        and not target_spec.comparison
        and not forced
        and _has_codes_alike(reader, target_spec.column)
    ):
        return "category"
    if needs_numbers(task) and not target_spec.comparison and reader.holds_only_words(target_spec.column):
        raise InputError(
            f"--task {task} needs numbers, but column {shown(target_spec.column)} holds words. Leave it out."
        )
    if target_spec.comparison or needs_numbers(task) or forced == "number":
        return "number"
    if forced:
        return "category"
    return "number" if reader.infer_kind(target_spec.column) == "number" else "category"


def _has_codes_alike(reader: ColumnReader, name: str) -> bool:
    """Returns whether one file has labels such as 250.1 and 250.10, which are the same number but different codes."""
    cells = reader.cells(name)
    if len(cells.texts) > 4 * limits.MOST_CLASSES:
        return False
    first_spelling: dict[tuple[int, float], str] = {}
    pairs = np.unique(np.column_stack([reader.raw.origin_of, cells.codes])[cells.codes >= 0], axis=0)
    for file, code in pairs.tolist():
        text = cells.texts[code].as_py()
        if _FRACTION.fullmatch(text) and first_spelling.setdefault((file, float(text)), text) != text:
            return True
    return False


def make_target(
    reader: ColumnReader, target_spec: TargetSpec, task: Task | None, numbers: np.ndarray | None, remarks: Remarks
) -> Target:
    """Returns the target for the given task, or for the inferred one. `numbers` are its values, if it has any."""
    raw = reader.raw
    check_finite(raw, target_spec, numbers)
    if target_spec.comparison:
        _check_value_occurs(reader, target_spec, numbers)
        holds = compare(reader, target_spec, numbers).astype(np.int64)
        target = Target(task or CLASSIFICATION, holds, ("0", "1"), "integer")
    else:
        chosen = task or CLASSIFICATION
        if task is None and numbers is not None:
            chosen = infer_task(target_spec.column, *np.unique(numbers, return_counts=True))
        if numbers is None or chosen.has_classes:
            cells = reader.cells(target_spec.column)
            target = as_classes(cells, cells.counts, numbers)
            if chosen.has_classes:
                target = replace(target, task=chosen)
        else:
            target = Target(chosen, numbers)

    if target.values.min() == target.values.max():
        only = target.classes[target.values[0]] if target.classes else f"{target.values[0]:g}"
        raise InputError(
            f"The target {shown(target_spec.name)} is {shown(only)} in every row of {raw.name}, "
            "so there is nothing to learn. Choose another --target."
        )
    if target.task.has_classes:
        _check_classes(raw, target_spec, target, numbers is not None, remarks)
        found = f"{len(target.classes):,} classes"
        doubtful = numbers is not None and len(target.classes) > 2
        other = REGRESSION
    else:
        found = "numbers"
        doubtful = bool((target.values % 1 == 0).all())
        other = CLASSIFICATION
    advice = f" If that is wrong, add --task {other}." if doubtful and task is None else ""
    remarks.notes.append(f"Task: {target.task}. The target {shown(target_spec.name)} has {found}.{advice}")
    return target


def check_finite(raw: RawTable, target_spec: TargetSpec, numbers: np.ndarray | None) -> None:
    """Refuses a target that is infinite in some row."""
    if numbers is not None and np.isnan(numbers).any():
        where = raw.where(np.argmax(np.isnan(numbers)))
        raise InputError(f"{where}: the target {shown(target_spec.column)} is no finite number. Empty the cell.")


def may_be_classes(name: str, values: np.ndarray) -> bool:
    """Returns whether `infer_task` could find classes once other rows are added to those with these distinct values."""
    most = limits.MOST_CLASSES if _is_named_like_a_class(name) else _MOST_ANYHOW
    numbered = values[0] >= 0 and values[-1] <= _MOST_NUMBERED
    return len(values) <= 2 or ((len(values) <= most or numbered) and not (values % 1).any())


def _is_named_like_a_class(name: str) -> bool:
    return not _CLASS_WORDS.isdisjoint(name_words(name)[-2:])


def infer_task(name: str, values: np.ndarray, counts: np.ndarray) -> Task:
    """Infers the task from the distinct values in order, and the number of rows that have each."""
    if len(values) <= 2:
        return CLASSIFICATION
    if (values % 1 != 0).any():
        return REGRESSION
    most = _MOST_ANYHOW
    if values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values):  # numbered from 0 or 1
        most = _MOST_NUMBERED if counts.min() * 4 >= counts.max() else 12  # scores and counts thin out at their ends
    if _is_named_like_a_class(name):
        most = limits.MOST_CLASSES
    return CLASSIFICATION if len(values) <= min(most, counts.sum() / 2) else REGRESSION


def compare(
    reader: ColumnReader, target_spec: TargetSpec, numbers: np.ndarray | None, role: str = "target"
) -> np.ndarray:
    """Returns whether the comparison, which is given as the option `role`, holds in each row."""
    holds = _OPERATORS[target_spec.comparison or "=="]
    if numbers is not None:
        if not _NUMBER.fullmatch(target_spec.value):
            raise InputError(
                f"--{role} {shown(target_spec.name)} must compare with a number, as in '{target_spec.column}>0.5'."
            )
        return holds(numbers, float(target_spec.value))
    cells = reader.cells(target_spec.column)
    equal = np.array([label_key(text) == label_key(target_spec.value) for text in cells.texts.to_pylist()])
    return holds(cells.per_row(equal, False), True)


def _check_value_occurs(reader: ColumnReader, target_spec: TargetSpec, numbers: np.ndarray | None) -> None:
    if numbers is not None:
        return
    texts = reader.cells(target_spec.column).texts.to_pylist()
    if label_key(target_spec.value) not in map(label_key, texts):
        raise InputError(
            f"Column {shown(target_spec.column)} is never {shown(target_spec.value)} (--target). "
            f"{did_you_mean(target_spec.value, texts)}"
        )


def as_classes(cells: Cells, counts: np.ndarray, numbers: np.ndarray | None) -> Target:
    """Returns the cells as classes.

    `counts` says how common each text is, and `numbers` what each row's text means, if it is a number.
    """
    return _word_classes(cells, counts) if numbers is None else _number_classes(cells, counts, numbers)


def _number_classes(cells: Cells, counts: np.ndarray, numbers: np.ndarray) -> Target:
    values, classes = np.unique(numbers, return_inverse=True)
    # The user's spelling, unless Python could not read it back as the number, as with 1,5.
    spellings = [
        text if _NUMBER.fullmatch(text) and float(text) == value else repr(float(value)).removesuffix(".0")
        for text, value in zip(_commonest_spellings(cells, counts, classes), values, strict=True)
    ]
    whole = all(re.fullmatch(r"[-+]?[0-9]+", text) for text in spellings)
    return Target(CLASSIFICATION, classes.astype(np.int64), tuple(spellings), "integer" if whole else "float")


def _word_classes(cells: Cells, counts: np.ndarray) -> Target:
    keys = [label_key(text) for text in cells.texts.to_pylist()]
    ordered = sorted(set(keys), key=lambda key: (0, float(key), key) if _NUMBER.fullmatch(key) else (1, 0.0, key))
    number_of = {key: number for number, key in enumerate(ordered)}
    classes = cells.per_row(np.array([number_of[key] for key in keys], dtype=np.int64), -1)
    spellings = tuple(_commonest_spellings(cells, counts, classes))
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]*", text) for text in spellings)
    label_type: LabelType = "integer" if whole else "text"
    if ordered == ["false", "true"]:
        label_type = "boolean"
    return Target(CLASSIFICATION, classes, spellings, label_type)


def _commonest_spellings(cells: Cells, counts: np.ndarray, classes: np.ndarray) -> list[str]:
    class_of = np.zeros(len(cells.texts), dtype=np.int64)
    class_of[cells.codes] = classes
    order = np.lexsort((-counts, class_of))
    return cells.texts.take(order[np.unique(class_of[order], return_index=True)[1]]).to_pylist()


def check_class_count(name: str, classes: int, rows: int, *, are_numbers: bool) -> None:
    """Refuses a target whose values are too many, or repeat too little, to be classes."""
    if classes > limits.MOST_CLASSES or classes > max(20, 0.8 * rows):
        advice = "Use --task regression." if are_numbers else "Choose another --target, or group its values."
        raise InputError(
            f"The target {shown(name)} has {classes:,} different values in {counted(rows, 'row')}, "
            f"too many for classes (they must repeat, and the limit is {limits.MOST_CLASSES:,}). {advice}"
        )


def _check_classes(raw: RawTable, target_spec: TargetSpec, target: Target, are_numbers: bool, remarks: Remarks) -> None:
    counts = np.bincount(target.values)
    check_class_count(target_spec.name, len(counts), len(raw), are_numbers=are_numbers)
    single = np.flatnonzero(counts == 1)
    if len(single) and len(raw) >= 10 * len(counts):
        remarks.warnings.append(
            f"{counted(len(single), 'label')} of {shown(target_spec.name)} "
            f"{'are' if len(single) > 1 else 'is'} in only one "
            f"row ({raw.where(np.argmax(target.values == single[0]))}). If that is a slip, correct it or add --missing."
        )
