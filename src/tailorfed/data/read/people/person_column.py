"""Finds the column that names the person, from what the columns hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tailorfed.data.names import column_names
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.parsing.plain_column import PlainColumn
from tailorfed.data.read.people.person_evidence import Candidate, Companion

# A stand-in is a trait, such as a birth date, that tells people apart where no ID does.
Verdict = Literal["person", "stand-in", "unclear"] | None

_MOST_CANDIDATES = 24
_MOST_COLUMNS = 128
_FEW_ROWS = 5  # of one person
_SOME_ROWS = 20
_DAY = 86_400
_DAYS_OF_A_GENERATION = 7305
_DAYS_TO_1985 = 5479
_FEWEST_VALUES = 5
_MANY_VALUES = 12
_MOST_VALUES_OF_A_MEASURE = 100  # such as an age or a pulse


@dataclass(frozen=True)
class PersonColumn:
    """The column that names the person, and the evidence for it."""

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
        column = self.candidate
        return column.hint == "person", self.verdict == "person", column.hint == "id", column.id_likeness, column.groups


def find_person_column(
    columns: Sequence[PlainColumn],
    target: PlainColumn,
    owners: np.ndarray,
    distinct_rows: np.ndarray,
    besides: str | None = None,
) -> PersonColumn | None:
    """Returns the column that names the person, or None.

    `distinct_rows` leaves copies out, because every column stays the same among them. The column `besides` is no
    candidate.
    """
    judged = []
    for candidate in _candidates([entry for entry in columns if entry.name != besides], owners, distinct_rows):
        others = [column for column in columns if column is not candidate.column][:_MOST_COLUMNS]
        companions = [found for column in others if (found := candidate.companion(column))]
        if verdict := _judge(candidate, companions, others, target):
            judged.append(_Judged(candidate, companions, verdict))
    if not judged:
        return None
    best = max(judged, key=lambda entry: entry.rank)
    question = None
    if best.verdict == "unclear":
        name = shown(best.candidate.name)
        question = (
            f"column {name} may name people, whose rows must stay on one side of the split, or be a predictor such as "
            f"a product ({_reason(best)}). Add --group {name} if the model is for new ones, or --group none if it is "
            "for the same ones again."
        )
    people = [entry for entry in judged if entry.verdict == "person"]
    if best.verdict == "person" and best.candidate.hint != "person":
        best = _widest(best, people)
        question = _question_of_rivals(best, people)
    chosen = best.candidate
    not_inputs = other_names(chosen, columns, owners)
    if best.verdict == "person":
        not_inputs.insert(0, chosen.name)
    return PersonColumn(chosen.name, tuple(not_inputs), _reason(best), question)


def other_names(person: Candidate, columns: Sequence[PlainColumn], owners: np.ndarray) -> list[str]:
    """Returns the columns that only name the same people again, such as a surname beside an ID."""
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
    """Returns whether the dates are named like births, or are scattered over decades."""
    if column_names.is_birth(dates.name):
        return True
    days = dates.distinct / _DAY
    return len(days) > 1 and days[-1] - days[0] > max(_DAYS_OF_A_GENERATION, 2 * len(days)) and days[0] < _DAYS_TO_1985


def _judge(
    candidate: Candidate, companions: list[Companion], others: Sequence[PlainColumn], target: PlainColumn
) -> Verdict:
    evidence = sum(found.weight for found in companions)
    traits = sum(found.is_personal for found in companions)
    if _is_named_person(candidate, evidence, others):
        return "person"
    if candidate.common_values < _FEWEST_VALUES - 1 or _is_predictor(candidate, companions):
        return None
    if not candidate.id_likeness:
        return "stand-in" if _tells_people_apart(candidate, companions, target) else None
    if candidate.rows_each > _SOME_ROWS:
        verdict = _judge_long_histories(candidate, evidence, traits, others)
        if verdict != "person" and _has_one_target_per_group(candidate, target):
            return "person" if candidate.clients > 1 else "unclear"
        return verdict

    is_fixed = candidate.groups >= _SOME_ROWS and candidate.fixes(target)
    evidence += is_fixed
    if evidence >= 1 and (traits or candidate.is_apart or is_fixed or candidate.rows_each <= _FEW_ROWS):
        return "person"
    if evidence >= 2:
        is_measured = sum(found.column.kind == "number" for found in companions) >= 2
        return "person" if is_measured or candidate.is_contiguous or candidate.stays_at_one_client else "unclear"
    return "person" if candidate.id_likeness == 2 and _has_visits(candidate, others) else None


def _is_named_person(candidate: Candidate, evidence: float, others: Sequence[PlainColumn]) -> bool:
    """Returns whether the name is a person's and the values agree: `subject` may be maths, and `person` a count."""
    if not candidate.id_likeness or not (
        candidate.hint == "person" or (column_names.is_only_id(candidate.name) and candidate.rows_each >= 1.5)
    ):
        return False
    if evidence >= 1 or candidate.stays_at_one_client or column_names.has_id(candidate.name):
        return True
    if candidate.id_likeness == 1:
        return candidate.common_values >= _SOME_ROWS - 1
    is_serial = candidate.column.kind == "category" or candidate.is_contiguous or candidate.is_counted_by(others)
    return candidate.common_values >= (_FEWEST_VALUES - 1 if is_serial else _FEWEST_VALUES + 3)


def _is_predictor(candidate: Candidate, companions: list[Companion]) -> bool:
    if candidate.hint == "thing" and candidate.column.kind != "date":
        return True
    if candidate.common_values < _MANY_VALUES and not (candidate.is_contiguous or candidate.stays_at_one_client):
        return True  # a grade or a type, which may well decide other columns
    if any(found.is_named_trait for found in companions):
        return False
    is_catalogue = 2 * sum(found.follows_value for found in companions) > len(companions)
    return candidate.is_at_most_clients and is_catalogue


def _tells_people_apart(candidate: Candidate, companions: list[Companion], target: PlainColumn) -> bool:
    """Returns whether a trait, such as a birth date or a salary, can stand in for an ID."""
    if candidate.groups_per_client < 10 or candidate.rows_each > _SOME_ROWS:
        return False
    if candidate.column.kind == "date":
        return any(found.is_personal for found in companions)
    evidence = sum(found.weight for found in companions)
    may_be_short_id = evidence >= 1 and candidate.column.is_whole and candidate.values > _MOST_VALUES_OF_A_MEASURE
    outcome = candidate.companion(target) if may_be_short_id and candidate.clients > 1 else None
    if outcome and outcome.weight == 1 and not outcome.follows_value:
        return True
    return evidence >= 2 and candidate.rows_each >= 2 and any(found.is_named_trait for found in companions)


def _has_one_target_per_group(candidate: Candidate, target: PlainColumn) -> bool:
    """Returns whether each group has one target, as a patient has one diagnosis.

    A code that gives the target away differs from that in meaning the same at every client.
    """
    if candidate.id_likeness < 2 or candidate.groups < _SOME_ROWS or not candidate.fixes(target):
        return False
    found = candidate.companion(target)
    return found is not None and not found.follows_value


def _judge_long_histories(candidate: Candidate, evidence: float, traits: int, others: Sequence[PlainColumn]) -> Verdict:
    """Judges a column with many rows for each value. It would be a good input, so it takes more evidence."""
    if evidence >= 2 and (
        traits >= 2 or candidate.is_apart or (traits and (candidate.is_contiguous or candidate.stays_at_one_client))
    ):
        return "person"
    if evidence >= 2 and traits:
        return "unclear"
    return "person" if traits and candidate.is_apart and candidate.is_counted_by(others) else None


def _has_visits(candidate: Candidate, others: Sequence[PlainColumn]) -> bool:
    """Returns whether an ID without companions groups a person's visits.

    The varieties of a field trial are counted too, but have equally many rows.
    """
    is_too_rare_to_predict = (
        len(candidate.rows) <= 2 * _FEW_ROWS * candidate.common_values and candidate.rows_each >= 1.2
    )
    if is_too_rare_to_predict and candidate.groups >= _SOME_ROWS and column_names.has_id(candidate.name):
        return True
    is_short = candidate.groups >= _SOME_ROWS and candidate.rows_each <= 2 * _FEW_ROWS
    is_grouped = candidate.stays_at_one_client or (candidate.is_contiguous and candidate.has_uneven_groups and is_short)
    return is_grouped and candidate.is_counted_by(others)


def _widest(best: _Judged, people: Sequence[_Judged]) -> _Judged:
    """Prefers a patient to the patient's stay. A group of many, such as a school, is no person."""
    wider = [
        judged
        for judged in people
        if judged.candidate.id_likeness == 2
        and any(found.is_personal for found in judged.companions)
        and best.candidate.groups / 6 <= judged.candidate.groups < 0.8 * best.candidate.groups
        and best.candidate.lies_within(judged.candidate)
    ]
    return min(wider, key=lambda judged: judged.candidate.groups, default=best)


def _question_of_rivals(best: _Judged, people: Sequence[_Judged]) -> str | None:
    first = best.candidate
    for other in (judged.candidate for judged in people if judged is not best and judged.rank[:4] == best.rank[:4]):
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
