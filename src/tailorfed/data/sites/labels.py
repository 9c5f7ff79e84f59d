"""The target of a team: what a member says of it before the task is known, and what all then agree on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailorfed.data import array_values
from tailorfed.data.moments import client_moments, pooled
from tailorfed.data.owners import natural_key
from tailorfed.data.schema import Task
from tailorfed.data.sites.profile import Label, Moments, Profile, TargetProfile
from tailorfed.data.tables.cells import Cells
from tailorfed.data.tables.spelling import category_key, listed, shown
from tailorfed.data.tables.table import LabelType
from tailorfed.data.tables.target import as_classes, check_class_count, infer_task
from tailorfed.errors import InputError

_MOST_NAMED = 3


@dataclass(frozen=True)
class OwnTarget:
    """A member's target column, ready for either task."""

    name: str
    kind: LabelType
    numbers: np.ndarray | None  # for each row, unless it holds words
    texts: Sequence[str] = ()  # its distinct spellings, if they may be classes
    codes: np.ndarray | None = None  # for each row, its place in `texts`
    more: np.ndarray | int = 0  # for each text, the rows of a long table that are not among these

    def profile(self, train_rows: np.ndarray, task: Task | None) -> TargetProfile:
        labels, moments = [], None
        if self.codes is not None:
            _, first, counts = np.unique(self.codes, return_index=True, return_counts=True)
            counts += self.more
            trained = np.bincount(self.codes[train_rows], minlength=len(self.texts)) > 0
            numbers = [None] * len(first) if self.numbers is None else self.numbers[first].tolist()
            labels = [
                Label(text=text, number=number, rows=rows, trained=seen)
                for text, number, rows, seen in zip(self.texts, numbers, counts.tolist(), trained.tolist(), strict=True)
            ]
            labels.sort(key=lambda label: (label.number or 0, category_key(label.text)))  # not as the rows have them
        if self.numbers is not None and task != "classification":
            with np.errstate(all="ignore"):
                count, mean, squares = client_moments(self.numbers[train_rows], np.zeros_like(train_rows))
            moments = Moments(count=int(count[0]), mean=float(mean[0]), squares=float(squares[0]))
        return TargetProfile(name=self.name, kind=self.kind, labels=tuple(labels), moments=moments)


@dataclass(frozen=True)
class TeamTarget:
    name: str
    task: Task
    classes: tuple[str, ...] = ()
    label_type: LabelType = "text"
    mean: float = 0.0
    scale: float = 1.0
    warnings: tuple[str, ...] = ()


def class_numbers(labels: Sequence[Label], classes: Sequence[str]) -> list[int]:
    """Each label's class, however it is spelled; -1 where there is none."""
    exact = {name: at for at, name in enumerate(classes)}
    loose = {category_key(name): at for at, name in enumerate(classes)}
    try:
        by_value: dict[float | None, int] = {float(name): at for at, name in enumerate(classes)}
    except ValueError:
        by_value = {}
    if by_value and all(label.number is not None for label in labels):
        return [by_value.get(label.number, -1) for label in labels]
    return [exact.get(label.text, loose.get(category_key(label.text), -1)) for label in labels]


def agree_on_target(profiles: Mapping[str, Profile], task: Task | None) -> TeamTarget:
    first = next(iter(profiles.values()))
    targets = {member: profile.target for member, profile in profiles.items()}
    name, rows = first.target.name, sum(profile.rows for profile in profiles.values())
    labels = [label for target in targets.values() for label in target.labels]
    wordy = [member for member, target in targets.items() if target.kind == "text"]
    measured = [member for member, target in targets.items() if not target.labels]
    if wordy and measured:
        raise InputError(
            f"The target {shown(name)} holds words at {listed(wordy)} but measurements at {listed(measured)}. "
            "All members must record it the same way."
        )
    if not task and not wordy and not measured and all(target.moments for target in targets.values()):
        task = _guess_task(first, list(targets.values()), labels, rows)
    if task == "regression" or (measured and not task):
        return replace(_regression(name, targets), label_type="float" if first.form == "table" else "text")
    if measured:
        raise InputError(f"{listed(measured)} sent no classes of {shown(name)}, and must join again with this task.")

    if first.form in ("table", "signals"):
        classes, label_type = _table_classes(labels, are_numbers=not wordy)
    else:
        classes, label_type = _array_classes(list(targets.values()), labels)
    # Arrays and images may have as many classes as rows.
    check_class_count(name, len(classes), rows if first.form == "table" else 2 * len(classes), are_numbers=not wordy)
    agreed = TeamTarget(name, "classification", classes, label_type)
    return replace(agreed, warnings=_check_classes(agreed, targets))


def _guess_task(first: Profile, targets: Sequence[TargetProfile], labels: Sequence[Label], rows: int) -> Task:
    values, place = np.unique(np.array([label.number for label in labels], dtype=np.float64), return_inverse=True)
    if first.form == "table":
        return infer_task(first.target.name, values, np.bincount(place, [label.rows for label in labels]))
    if all(target.kind != "float" for target in targets):
        values = np.clip(values, -(2**62), 2**62).astype(np.int64)
    return array_values.guess_task(values, flat_inputs=len(first.shape) == 1, rows=rows)


def _regression(name: str, targets: Mapping[str, TargetProfile]) -> TeamTarget:
    if lacking := [member for member, target in targets.items() if target.moments is None]:
        raise InputError(f"Regression needs numbers, and {listed(lacking)} sent none for {shown(name)}. Check --task.")
    moments = [(own.count, own.mean, own.squares) for target in targets.values() if (own := target.moments)]
    mean, scale = pooled(*np.array(moments, dtype=np.float64).T)
    if scale <= 1e-14 * abs(mean):  # the mean of a constant is not always exact
        raise _constant(name, f"{mean:g}", targets)
    return TeamTarget(name, "regression", mean=mean, scale=scale)


def _table_classes(labels: Sequence[Label], *, are_numbers: bool) -> tuple[tuple[str, ...], LabelType]:
    counts: Counter[tuple[str, float | None]] = Counter()
    for label in labels:
        counts[label.text, label.number if are_numbers else None] += label.rows
    cells = Cells(np.arange(len(counts)), pa.array([text for text, _ in counts], pa.string()))
    numbers = np.array([number for _, number in counts], dtype=np.float64) if are_numbers else None
    target = as_classes(cells, np.array(list(counts.values())), numbers)
    return target.classes, target.label_type


def _array_classes(targets: Sequence[TargetProfile], labels: Sequence[Label]) -> tuple[tuple[str, ...], LabelType]:
    kinds = {target.kind for target in targets}
    if kinds == {"boolean"}:
        return tuple(sorted({str(bool(label.number)) for label in labels})), "boolean"
    if "text" not in kinds:
        values = np.unique(np.array([label.number for label in labels], dtype=np.float64)).tolist()
        if "float" in kinds:
            return tuple(repr(value + 0.0).removesuffix(".0") for value in values), "float"
        return tuple(str(int(value)) for value in values), "integer"
    # A member that has both 'a' and 'A', as among handwritten letters, means two classes.
    case_matters = any(len({category_key(label.text) for label in own.labels}) < len(own.labels) for own in targets)
    counts: Counter[str] = Counter()
    for label in labels:
        counts[label.text] += label.rows
    commonest: dict[str, str] = {}
    for text, _ in counts.most_common():
        commonest.setdefault(text if case_matters else category_key(text), text)
    return tuple(sorted(commonest.values(), key=natural_key)), "text"


def _check_classes(agreed: TeamTarget, targets: Mapping[str, TargetProfile]) -> tuple[str, ...]:
    classes, trained = agreed.classes, set()
    holders: dict[int, set[str]] = {}
    for member, target in targets.items():
        for label, number in zip(target.labels, class_numbers(target.labels, classes), strict=True):
            if number < 0:
                raise InputError(f"The label {shown(label.text)} of {shown(member)} is unclear. Write it plainly.")
            holders.setdefault(number, set()).add(member)
            trained.update([number] * label.trained)
    if len(trained) < 2:
        raise _constant(agreed.name, f"the class {shown(classes[trained.pop()])}", targets)

    warnings = []
    if unseen := [name for number, name in enumerate(classes) if number not in trained]:
        warnings.append(f"No member has a training row of {listed(unseen)}, which no model will learn to predict.")
    sharing = {member for members in holders.values() if len(members) > 1 for member in members}
    apart = [member for member, target in targets.items() if member not in sharing and len(target.labels) > 1]
    if apart and len(targets) > 1:
        warnings.append(
            f"The classes of {listed(apart)} are not those of any other member. If they mean the same, as 1 and yes "
            f"may, all must write {shown(agreed.name)} the same way."
        )
    lacks = {
        member: [classes[number] for number in sorted(holders) if member not in holders[number]] for member in targets
    }
    told = [f"{shown(member)} has no {listed(own, most=3)}" for member, own in lacks.items() if own]
    if told and not apart:
        more = f"; and {len(told) - _MOST_NAMED:,} more lack some" if len(told) > _MOST_NAMED else ""
        warnings.append(
            f"The members hold different classes: {'; '.join(told[:_MOST_NAMED])}{more}. If that is unexpected, check "
            f"that all write {shown(agreed.name)} the same way."
        )
    return tuple(warnings)


def _constant(name: str, only: str, members: Mapping[str, TargetProfile]) -> InputError:
    return InputError(
        f"The target {shown(name)} is {only} in every training row of {listed(members)}, so there is nothing to learn. "
        "Check --target, or wait for more members."
    )
