"""A team's target: how a member holds it before the task is known, and what all then agree on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailorfed.data.names.classes import RARE_CLASS, class_places
from tailorfed.data.names.spelling import label_key
from tailorfed.data.options import DataOptions
from tailorfed.data.outcomes.columns import Beside
from tailorfed.data.owners import natural_key
from tailorfed.data.read.arrays import values as array_values
from tailorfed.data.read.files.cells import Cells
from tailorfed.data.read.tables.target import Target, as_classes, infer_task
from tailorfed.data.schema import LabelType
from tailorfed.data.site_checks.outline import Outline, commonest
from tailorfed.data.site_checks.profile import Holds, Profile, TargetProfile
from tailorfed.data.survey.inquiry import Inquiry, Terms, known, together
from tailorfed.data.survey.name_answers import standard_pair
from tailorfed.data.survey.names import Classes, Common, find_classes
from tailorfed.data.survey.questions import TARGET
from tailorfed.data.survey.targets import Shape, Spread, find_shape
from tailorfed.tasks import CLASSIFICATION, REGRESSION, Task, find_task, needs_classes, needs_numbers
from tailorfed.tasks.several import SEVERAL

_MOSTLY = 0.8  # of the people, who must be in common classes for numbers to be classes


@dataclass(frozen=True)
class MemberTarget:
    """A member's target column, ready for either task."""

    name: str
    kind: LabelType
    numbers: np.ndarray | None  # for each row, unless it holds words
    texts: Sequence[str] = ()  # its distinct spellings, if they may be classes
    codes: np.ndarray | None = None  # for each row, its place in `texts`
    more: np.ndarray | int = 0  # for each text, the rows of a long table that are not among these
    are_distinct: bool = False  # so that `a` and `A` are two classes
    further: np.ndarray | None = None  # the columns after the first, of an array `y` that has several
    beside: Beside = ()  # the target's further columns. With several outcomes, `numbers` are only zeros

    @cached_property
    def classes(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The classes under their commonest spellings, and each text's index among them."""
        if self.codes is None or self.are_distinct:
            return tuple(self.texts), np.arange(len(self.texts))
        _, first, counts = np.unique(self.codes, return_index=True, return_counts=True)
        merged = _merged(self.texts, counts, None if self.numbers is None else self.numbers[first])
        return merged.classes, merged.values

    @property
    def labels(self) -> np.ndarray:
        """Each row's class, by name."""
        names, places = self.classes
        return np.array(names, dtype=object)[places[self.codes]]

    def profile(self) -> TargetProfile:
        holds: Holds = "measurements" if self.codes is None else "codes"
        if self.numbers is None:
            holds = "words"
        names = self.classes[0]
        pair = standard_pair(names) if names else None
        if pair and holds == "words":
            spell = str.title if names[0].istitle() else str.lower
            if names[0].isupper():
                spell = str.upper
            pair = spell(pair[0]), spell(pair[1])
        return TargetProfile(name=self.name, kind=self.kind, holds=holds, pair=pair)


@dataclass(frozen=True)
class TeamTarget:
    """The target that a team has agreed on."""

    name: str
    task: Task
    classes: tuple[str, ...] = ()
    label_type: LabelType = "text"
    spread: Spread | None = None
    never_negative: bool = False
    common: tuple[Common, ...] = ()  # under the names of the classes
    class_rows: tuple[int, ...] = ()  # training rows; none under row-level privacy
    has_rare: bool = False  # whether some people are known to be in classes that few have
    is_given: bool = False  # the classes are a dictionary's, or a standard pair


def survey_target(
    profiles: Sequence[Profile], outline: Outline, options: DataOptions, terms: Terms, column: str = TARGET
) -> Inquiry[TeamTarget]:
    """Surveys the target. Numbers that may be classes are surveyed both ways, and the findings decide."""
    targets = [profile.target for profile in profiles]
    if options.further_targets and column == TARGET:
        return TeamTarget(targets[0].name, SEVERAL, label_type="float", spread=(0.0, 1.0))
    facts = outline.facts_of(TARGET)
    task = find_task(options.task) or (REGRESSION if outline.target == "measurements" else None)
    if task and task.target_shape:
        return TeamTarget(targets[0].name, task, spread=(0.0, 1.0))
    given = facts.allowed
    if terms.is_noisy and not given and not needs_numbers(task) and all(target.pair for target in targets):
        given = commonest(target.pair or () for target in targets)
    if not task and (given or outline.target == "words" or outline.form in ("images", "signals")):
        task = CLASSIFICATION
    are_indices = outline.form == "arrays" and outline.target is None
    asks_classes = not needs_numbers(task) and not (terms.is_noisy and given)

    found, shape = yield from together(
        find_classes(replace(terms, fewest=1) if are_indices else terms, column)
        if asks_classes
        else known(Classes((), {}, 0)),
        known(Shape()) if needs_classes(task) else find_shape(column, terms, facts.limits),
    )
    name = targets[0].name
    task = task or _guess_task(profiles, outline, found, terms)
    if not task.has_classes:
        never_negative = shape.never_negative and task.is_least_squares
        kind: LabelType = "float" if outline.form == "table" else "text"
        return TeamTarget(name, task, label_type=kind, spread=shape.spread, never_negative=never_negative)

    names = given or [one.name for one in found.common]
    classes, label_type = _classes_of(names, found.common, targets, outline)
    places = class_places(np.array([one.name for one in found.common], dtype=object), classes)
    rows = np.zeros(len(classes), dtype=np.int64)
    common: dict[str, Common] = {}
    for place, one in zip(places.tolist(), found.common, strict=True):
        spelled = classes[place] if place >= 0 else one.name
        before = common.get(spelled, Common(name=spelled, people=0, members=0))
        common[spelled] = Common(name=spelled, people=before.people + one.people, members=before.members + one.members)
        if place >= 0:
            rows[place] += found.training_rows.get(one.name, 0)
    class_rows = tuple(rows.tolist()) if found.training_rows else ()
    if found.others >= terms.fewest and not given:
        classes = (*classes, RARE_CLASS)
        label_type = "text"
        class_rows += (int(found.others),) * bool(class_rows)
    return TeamTarget(
        name,
        task,
        classes,
        label_type,
        common=tuple(common.values()),
        class_rows=class_rows,
        has_rare=found.others > 0,
        is_given=bool(given),
    )


def _guess_task(profiles: Sequence[Profile], outline: Outline, found: Classes, terms: Terms) -> Task:
    numbers = _as_numbers([one.name for one in found.common])
    people = [1_000 if terms.is_noisy else one.people for one in found.common]
    if numbers is None or not len(numbers) or sum(people) < _MOSTLY * (sum(people) + found.others):
        return REGRESSION
    values, place = np.unique(numbers, return_inverse=True)
    counts = np.bincount(place, people)
    if outline.form == "arrays":
        if all(profile.target.kind != "float" for profile in profiles):
            values = np.clip(values, -(2**62), 2**62).astype(np.int64)
        return array_values.guess_task(values, flat_inputs=len(outline.shape) == 1, rows=int(counts.sum()))
    unnamed = int(np.ceil(found.others / 2)) * (len(values) > 2)  # about so many rare values, as in the tail of a count
    values = np.append(values, values[-1] + 1 + np.arange(min(unnamed, 100)))
    return infer_task(profiles[0].target.name, values, np.append(counts, np.ones(len(values) - len(counts))))


def _classes_of(
    names: Sequence[str], common: Sequence[Common], targets: Sequence[TargetProfile], outline: Outline
) -> tuple[tuple[str, ...], LabelType]:
    """Returns the classes in order, with the spellings of one class merged, and the type of their labels."""
    if not names:
        return (), "text"
    people = {one.name: one.people for one in common}
    counts = np.array([people.get(name, 1) for name in names])
    kinds = {target.kind for target in targets}
    numbers = None if "text" in kinds else _as_numbers(names)
    if outline.form in ("table", "signals"):
        merged = _merged(names, counts, numbers)
        return merged.classes, merged.label_type
    if kinds == {"boolean"}:
        return tuple(sorted(names)), "boolean"
    if numbers is not None:
        spelled = tuple(repr(value + 0.0).removesuffix(".0") for value in np.unique(numbers).tolist())
        return spelled, "float" if "float" in kinds else "integer"
    # Where some member must have both `a` and `A`, as among handwritten letters, they are two classes.
    members = dict.fromkeys(map(label_key, names), 0)
    for one in common:
        members[label_key(one.name)] += one.members
    distinct = names if max(members.values()) > len(targets) else _merged(names, counts, None).classes
    return tuple(sorted(distinct, key=natural_key)), "text"


def _merged(texts: Sequence[str], counts: np.ndarray, numbers: np.ndarray | None) -> Target:
    return as_classes(Cells(np.arange(len(texts)), pa.array(list(texts), pa.string())), counts, numbers)


def _as_numbers(names: Sequence[str]) -> np.ndarray | None:
    try:
        numbers = np.array([{"True": 1, "False": 0}.get(name, name) for name in names], dtype=np.float64)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
