"""Surveys the columns beside the target, and several outcomes. A simulation and a team ask and answer alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailorfed.data.names.classes import RARE_CLASS
from tailorfed.data.options import DataOptions
from tailorfed.data.outcomes.columns import OUTCOME, Beside, OutcomeColumn, in_role, outcomes_among
from tailorfed.data.phrases import listed, shown
from tailorfed.data.schema import Outcome
from tailorfed.data.site_checks.outline import outline_of
from tailorfed.data.site_checks.profile import Holds, Profile, TargetProfile
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Cohort
from tailorfed.data.survey.follow_up import find_follow_up, times_to_survey
from tailorfed.data.survey.inquiry import Inquiry, Terms, known, together
from tailorfed.data.survey.name_answers import ClassAnswers, standard_pair
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import TARGET, Kind
from tailorfed.data.survey.targets import check_classes, check_scale, find_spread, rare_class_warning
from tailorfed.data.target_survey.labels import TeamTarget, survey_target
from tailorfed.errors import InputError
from tailorfed.tasks import Task, find_task, needs_classes, needs_numbers
from tailorfed.tasks.task import EVENT

_MARK = "\t"  # begins no column's name
_EVENT_TIMES = f"{_MARK}times of events"
_CENSORED_TIMES = f"{_MARK}times of censoring"


def asked_as(role: str, place: int = 0) -> str:
    """Returns the name under which the survey asks about a column. `place` counts several outcomes."""
    return f"{_MARK}{role} {place}" if role == OUTCOME else f"{_MARK}{role}"


def is_asked_of_target(name: str) -> bool:
    return name.startswith(_MARK)


def by_asked_name(columns: Beside) -> dict[str, OutcomeColumn]:
    return {asked_as(column.role, place): column for place, column in enumerate(columns)}  # outcomes come first


def outcome_profiles(columns: Beside) -> tuple[TargetProfile, ...]:
    """Returns what a member says openly of each of several outcomes."""
    profiles = []
    for column in outcomes_among(columns):
        holds: Holds = "measurements" if column.codes is None else "codes"
        if column.numbers is None:
            holds = "words"
        pair = None if column.codes is None else standard_pair(column.classes)
        kind = "text" if column.numbers is None else "float"
        profiles.append(TargetProfile.model_validate({"name": column.name, "kind": kind, "holds": holds, "pair": pair}))
    return tuple(profiles)


@dataclass(frozen=True)
class OutcomeAnswers:
    """The answers of one member, or of all simulated clients together.

    Attributes:
        numbers: The target's, for each row, unless it holds words.
        train: The training rows, in order.
        rows: The rows of all three splits, in order.
        cohort: Gives the clients and people of some rows.
        further: The columns after the first, of an array `y` that has several.
    """

    numbers: np.ndarray | None
    columns: Beside
    train: np.ndarray
    rows: np.ndarray
    cohort: Callable[[np.ndarray], Cohort]
    further: np.ndarray | None = None

    def column(self, name: str, kind: Kind) -> ColumnAnswers:
        if name == TARGET:
            return self._numbers(self.numbers)
        if name in (_EVENT_TIMES, _CENSORED_TIMES) and self.numbers is not None and self._events is not None:
            return self._numbers(times_to_survey(self.numbers, self._events == (name == _EVENT_TIMES)))
        column = by_asked_name(self.columns).get(name)
        if column is None:
            raise InputError("The coordinator asks about a column that this target lacks. Nothing was sent.")
        if kind == "number":
            return self._numbers(column.numbers)
        codes = np.full(len(self.rows), -1) if column.codes is None else column.codes[self.rows]
        is_training = np.isin(self.rows, self.train) & (codes >= 0)
        return ClassAnswers(codes, column.classes, self.cohort(self.rows), is_training, column=name)

    @property
    def _events(self) -> np.ndarray | None:
        if column := in_role(self.columns, EVENT):
            return column.values
        return None if self.further is None else self.further[:, 0]

    def _numbers(self, numbers: np.ndarray | None) -> NumberAnswers:
        values = np.full(len(self.train), np.nan) if numbers is None else numbers[self.train]
        return NumberAnswers(values, self.cohort(self.train))


@dataclass(frozen=True)
class OutcomePlan:
    """What is to be surveyed. `profiles` has each member's `outcome_profiles`."""

    task: Task | None
    options: DataOptions
    profiles: Sequence[Sequence[TargetProfile]]


@dataclass
class OutcomeFindings:
    """The survey's result. `fields` are those of the schema, and `refusal` says why there is nothing to learn."""

    fields: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    refusal: InputError | None = None

    def checked(self) -> dict[str, Any]:
        if self.refusal:
            raise self.refusal
        return self.fields


def survey_outcomes(plan: OutcomePlan, terms: Terms) -> Inquiry[OutcomeFindings]:
    """Finds the mean of each column beside the target, and the task and the classes or scale of each outcome."""
    options = plan.options
    places = range(len(options.targets) if options.further_targets else 0)
    if any(len(profiles) != len(places) for profiles in plan.profiles):
        raise InputError("A member has not read the team's targets. It must upgrade tailorfed, and join again.")
    has_events = plan.task is not None and EVENT in plan.task.roles
    spreads, outcomes, follow_up = yield from together(
        together(*(find_spread(asked_as(role), terms, (0, 1) if role == EVENT else None) for role in options.roles)),
        together(*(_survey_outcome(plan, place, terms) for place in places)),
        find_follow_up(_EVENT_TIMES, _CENSORED_TIMES, terms) if has_events else known(None),
    )
    found = OutcomeFindings({"follow_up": follow_up})
    if has_events and follow_up is None and not terms.is_noisy:
        found.warnings.append(
            f"No client's training rows have the events of more than {terms.fewest} people, so little can be learned, "
            "and the Brier score is rough. Check --event, or add rows."
        )
    found.fields["beside"] = {
        role: Outcome(target=name, target_mean=_usable_mean(role, spread))
        for (role, name), spread in zip(options.roles.items(), spreads, strict=True)
    }
    try:
        found.fields["outcomes"] = tuple(_agreed(target, terms, found) for target in outcomes)
    except InputError as error:
        found.refusal = error
    return found


def _usable_mean(role: str, spread: tuple[float, float] | None) -> float:
    """Weights and exposures are divided by their mean, which noise may have brought to 0 or below."""
    mean, scale = spread or (0.0, 0.0)
    return mean if mean > 0 or role == EVENT else scale or 1.0


def _survey_outcome(plan: OutcomePlan, place: int, terms: Terms) -> Inquiry[TeamTarget]:
    targets = [profiles[place] for profiles in plan.profiles]
    task = find_task(plan.options.task)
    if terms.is_noisy and not needs_numbers(task) and not all(target.pair for target in targets):
        # The budget pays for naming the classes of one target, and not of several.
        if needs_classes(task) or any(target.holds == "words" for target in targets):
            raise InputError(
                f"Under row-level privacy each of several outcomes must be numbers, or a pair such as no and yes, "
                f"and {shown(targets[0].name)} is neither. Give it as a comparison, as in '{targets[0].name}==VALUE'."
            )
        targets = [target.model_copy(update={"holds": "measurements"}) for target in targets]
    members = [Profile(form="table", target=target) for target in targets]
    return survey_target(members, outline_of(members), plan.options, terms, asked_as(OUTCOME, place))


def _agreed(target: TeamTarget, terms: Terms, found: OutcomeFindings) -> Outcome:
    mean = 0.0
    scale = 1.0
    what = "numbers"
    if target.task.has_classes:
        check_classes(target.name, target.classes, terms.fewest)
        if len(target.classes) > 2 and all(standard_pair([name]) for name in target.classes):
            raise InputError(
                f"The outcome {shown(target.name)} has {listed(target.classes)}, so it is written in several ways. "
                "Write it in one way everywhere, or use --recode."
            )
        what = f"the classes {listed(target.classes)}"
    else:
        mean, scale = check_scale(target.name, target.spread, terms.fewest)
    found.notes.append(f"The outcome {shown(target.name)} has {what} ({target.task}).")
    if target.has_rare:
        found.warnings.append(rare_class_warning(target.name, RARE_CLASS in target.classes, terms.fewest, "values"))
    return Outcome(
        target=target.name,
        task=target.task,
        classes=target.classes,
        label_type=target.label_type,
        target_mean=mean,
        target_scale=scale,
        never_negative=target.never_negative,
    )
