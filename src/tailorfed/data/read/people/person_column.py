"""Which column names the person, judged by what the columns hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.parsing.plain_column import PlainColumn
from tailorfed.data.read.people import column_names
from tailorfed.data.read.people.person_evidence import Candidate, Companion

# A stand-in is a trait, such as a birth date, that tells people apart where no ID does.
Verdict = Literal["person", "stand-in", "unclear"] | None

_MOST_CANDIDATES = 24
_MOST_COLUMNS = 128
_FEW_ROWS, _SOME_ROWS = 5, 20  # of one person
_DAY = 86_400
_DAYS_OF_A_GENERATION = 7305
_DAYS_TO_1985 = 5479
_FEWEST_VALUES = 5
_MANY_VALUES = 12
_MOST_VALUES_OF_A_MEASURE = 100  # such as an age or a pulse


@dataclass(frozen=True)
class PersonColumn:
    name: str
    not_inputs: tuple[str, ...]  # it, unless it is a stand-in, and the other IDs and names of the same people
    reason: str
    question: str | None = None  # for the user, where it may be another column or none


@dataclass(frozen=True)
class _Judged:
    candidate: Candidate
    companions: list[Companion]
    verdict: Verdict

    @property
    def rank(self) -> tuple[bool, bool, bool, int, int]:
        own = self.candidate
        return own.hint == "person", self.verdict == "person", own.hint == "id", own.id_likeness, own.groups


def find_person_column(
    columns: Sequence[PlainColumn],
    target: PlainColumn,
    owners: np.ndarray,
    distinct_rows: np.ndarray,
    besides: str | None = None,
) -> PersonColumn | None:
    """`distinct_rows` leaves copies out, since every column stays the same among them. `besides` is no candidate."""
    judged = []
    for candidate in _candidates([own for own in columns if own.name != besides], owners, distinct_rows):
        others = [column for column in columns if column is not candidate.column][:_MOST_COLUMNS]
        companions = [found for column in others if (found := candidate.companion(column))]
        if verdict := _judge(candidate, companions, others, target):
            judged.append(_Judged(candidate, companions, verdict))
    if not judged:
        return None
    best = max(judged, key=lambda own: own.rank)
    question = None
    if best.verdict == "unclear":
        name = shown(best.candidate.name)
        question = (
            f"column {name} may name people, whose rows must stay on one side of the split, or be a predictor such as "
            f"a product ({_reason(best)}). Add --group {name} if the model is for new ones, or --group none if it is "
            "for the same ones again."
        )
    people = [own for own in judged if own.verdict == "person"]
    if best.verdict == "person" and best.candidate.hint != "person":
        best = _widest(best, people)
        question = _question_of_rivals(best, people)
    chosen = best.candidate
    not_inputs = [chosen.name] * (best.verdict == "person") + other_names(chosen, columns, owners)
    return PersonColumn(chosen.name, tuple(not_inputs), _reason(best), question)


def other_names(person: Candidate, columns: Sequence[PlainColumn], owners: np.ndarray) -> list[str]:
    """The columns that only name the same people again, such as a surname beside an ID."""
    names = []
    if person.repeats:
        for column in columns:
            is_name = column.kind == "category" or (
                column.is_whole and column_names.hint(column.name) in ("person", "id")
            )
            if (
                column is not person.column
                and is_name
                and len(column.distinct) >= max(0.8 * person.values, _FEWEST_VALUES)
            ):
                other = Candidate(column, owners, person.rows)
                if other.groups >= 0.9 * person.groups and other.hint != "thing" and person.lies_within(other):
                    names.append(column.name)
    return names


def _candidates(columns: Sequence[PlainColumn], owners: np.ndarray, distinct_rows: np.ndarray) -> list[Candidate]:
    def promise(column: PlainColumn) -> tuple[bool, bool, bool, int]:
        hint = column_names.hint(column.name)
        return hint == "person", hint == "id", column.is_whole, len(column.distinct)

    has_traits = any(map(_is_named_as_a_trait, columns))
    found: list[Candidate] = []
    for column in sorted(columns, key=promise, reverse=True):
        is_named = column_names.hint(column.name) == "person"
        if column.kind == "date" and not _may_hold_births(column):
            continue
        if column.kind == "number" and not column.is_whole and not has_traits:
            continue  # a measurement can stand in for an ID only together with a sex or an age
        if len(column.distinct) < (2 if is_named else _FEWEST_VALUES):
            continue
        candidate = Candidate(column, owners, np.arange(len(owners)) if is_named else distinct_rows)
        if candidate.repeats and len(candidate.rows) >= len(distinct_rows) / 2 and candidate.groups_per_client >= 1.3:
            found.append(candidate)
        if len(found) == _MOST_CANDIDATES:
            break
    return found


def _is_named_as_a_trait(column: PlainColumn) -> bool:
    return column_names.is_sex_or_age(column.name) or column_names.is_birth(column.name)


def _may_hold_births(dates: PlainColumn) -> bool:
    """They are scattered over decades."""
    if column_names.is_birth(dates.name):
        return True
    days = dates.distinct / _DAY
    return len(days) > 1 and days[-1] - days[0] > max(_DAYS_OF_A_GENERATION, 2 * len(days)) and days[0] < _DAYS_TO_1985


def _judge(own: Candidate, companions: list[Companion], others: Sequence[PlainColumn], target: PlainColumn) -> Verdict:
    evidence = sum(found.weight for found in companions)
    traits = sum(found.is_personal for found in companions)
    if _is_named_person(own, evidence, others):
        return "person"
    if own.common_values < _FEWEST_VALUES - 1 or _is_predictor(own, companions):
        return None
    if not own.id_likeness:
        return "stand-in" if _tells_people_apart(own, companions, target) else None
    if own.rows_each > _SOME_ROWS:
        verdict = _judge_long_histories(own, evidence, traits, others)
        if verdict != "person" and _has_a_target_of_its_own(own, target):
            return "person" if own.clients > 1 else "unclear"
        return verdict

    is_fixed = own.groups >= _SOME_ROWS and own.fixes(target)
    evidence += is_fixed
    if evidence >= 1 and (traits or own.is_apart or is_fixed or own.rows_each <= _FEW_ROWS):
        return "person"
    if evidence >= 2:
        is_measured = sum(found.column.kind == "number" for found in companions) >= 2
        return "person" if is_measured or own.is_contiguous or own.stays_at_one_client else "unclear"
    return "person" if own.id_likeness == 2 and _has_visits(own, others) else None


def _is_named_person(own: Candidate, evidence: float, others: Sequence[PlainColumn]) -> bool:
    """The name says so, and the values do not speak against it: `subject` may be maths, and `person` a count."""
    if not own.id_likeness or not (
        own.hint == "person" or (column_names.is_only_id(own.name) and own.rows_each >= 1.5)
    ):
        return False
    if evidence >= 1 or own.stays_at_one_client or column_names.has_id(own.name):
        return True
    if own.id_likeness == 1:
        return own.common_values >= _SOME_ROWS - 1
    is_serial = own.column.kind == "category" or own.is_contiguous or own.is_counted_by(others)
    return own.common_values >= (_FEWEST_VALUES - 1 if is_serial else _FEWEST_VALUES + 3)


def _is_predictor(own: Candidate, companions: list[Companion]) -> bool:
    if own.hint == "thing" and own.column.kind != "date":
        return True
    if own.common_values < _MANY_VALUES and not (own.is_contiguous or own.stays_at_one_client):
        return True  # a grade or a type, which may well decide other columns
    if any(found.is_named_trait for found in companions):
        return False
    is_catalogue = 2 * sum(found.follows_value for found in companions) > len(companions)
    return own.is_at_most_clients and is_catalogue


def _tells_people_apart(own: Candidate, companions: list[Companion], target: PlainColumn) -> bool:
    """A birth date or a salary may, where the table has no ID."""
    if own.groups_per_client < 10 or own.rows_each > _SOME_ROWS:
        return False
    if own.column.kind == "date":
        return any(found.is_personal for found in companions)
    evidence = sum(found.weight for found in companions)
    may_be_short_id = evidence >= 1 and own.column.is_whole and own.values > _MOST_VALUES_OF_A_MEASURE
    outcome = own.companion(target) if may_be_short_id and own.clients > 1 else None
    if outcome and outcome.weight == 1 and not outcome.follows_value:
        return True
    return evidence >= 2 and own.rows_each >= 2 and any(found.is_named_trait for found in companions)


def _has_a_target_of_its_own(own: Candidate, target: PlainColumn) -> bool:
    """As a patient has a diagnosis. A code that gives the target away means the same at every client."""
    if own.id_likeness < 2 or own.groups < _SOME_ROWS or not own.fixes(target):
        return False
    found = own.companion(target)
    return found is not None and not found.follows_value


def _judge_long_histories(own: Candidate, evidence: float, traits: int, others: Sequence[PlainColumn]) -> Verdict:
    """A value with many rows would be a good input, so it takes more evidence to leave it out."""
    if evidence >= 2 and (traits >= 2 or own.is_apart or (traits and (own.is_contiguous or own.stays_at_one_client))):
        return "person"
    if evidence >= 2 and traits:
        return "unclear"
    return "person" if traits and own.is_apart and own.is_counted_by(others) else None


def _has_visits(own: Candidate, others: Sequence[PlainColumn]) -> bool:
    """For an ID without companions. The varieties of a field trial are counted too, but have equally many rows."""
    is_too_rare_to_predict = len(own.rows) <= 2 * _FEW_ROWS * own.common_values and own.rows_each >= 1.2
    if is_too_rare_to_predict and own.groups >= _SOME_ROWS and column_names.has_id(own.name):
        return True
    is_short = own.groups >= _SOME_ROWS and own.rows_each <= 2 * _FEW_ROWS
    is_grouped = own.stays_at_one_client or (own.is_contiguous and own.has_uneven_groups and is_short)
    return is_grouped and own.is_counted_by(others)


def _widest(best: _Judged, people: Sequence[_Judged]) -> _Judged:
    """A patient rather than the patient's stay. A group of many, such as a school, is no person."""
    wider = [
        own
        for own in people
        if own.candidate.id_likeness == 2
        and any(found.is_personal for found in own.companions)
        and best.candidate.groups / 6 <= own.candidate.groups < 0.8 * best.candidate.groups
        and best.candidate.lies_within(own.candidate)
    ]
    return min(wider, key=lambda own: own.candidate.groups, default=best)


def _question_of_rivals(best: _Judged, people: Sequence[_Judged]) -> str | None:
    first = best.candidate
    for other in (own.candidate for own in people if own is not best and own.rank[:4] == best.rank[:4]):
        if 2 * other.groups >= first.groups and not (first.lies_within(other) or other.lies_within(first)):
            return (
                f"both {shown(first.name)} and {shown(other.name)} look like people with several rows. "
                f"Say whose rows must stay on one side of the split: --group {shown(first.name)}, "
                f"--group {shown(other.name)}, or --group none."
            )
    return None


def _reason(judged: _Judged) -> str:
    names = [found.column.name for found in sorted(judged.companions, key=lambda found: -found.weight)]
    if not names:
        return "its values repeat"
    return f"rows that share a value are alike in {listed(names, most=3)}"
