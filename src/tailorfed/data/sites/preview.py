"""Shows what a member's answers to the survey reveal of each column, before they are sent."""

from __future__ import annotations

from dataclasses import dataclass

from tailorfed.data.outcomes.columns import Beside
from tailorfed.data.read.table import ColumnKind
from tailorfed.data.site_checks.profile import Profile
from tailorfed.data.survey.answers import Respondent
from tailorfed.data.survey.histogram import find_histogram
from tailorfed.data.survey.inquiry import Interview, Terms
from tailorfed.data.survey.name_answers import NameAnswers
from tailorfed.data.survey.questions import TARGET
from tailorfed.data.survey.scaling import usual_range
from tailorfed.data.target_survey.outcomes import by_asked_name


@dataclass(frozen=True)
class ColumnPreview:
    name: str
    kind: ColumnKind
    names: tuple[str, ...] = ()  # the categories or classes that enough of its own people have
    withheld: int = 0  # how many other values it has
    is_identifier: bool = False
    span: tuple[float, float] | None = None  # round limits around all but the most extreme; dates are days since 1970


def preview_of(profile: Profile, respondent: Respondent, fewest: int, beside: Beside = ()) -> list[ColumnPreview]:
    target_kind: ColumnKind = "number" if profile.target.holds == "measurements" else "category"
    columns = [] if profile.outcomes else [(profile.target.name, TARGET, target_kind)]
    for asked, column in by_asked_name(beside).items():
        columns.append((column.name, asked, "number" if column.codes is None else "category"))
    columns += [(one.name, one.name, one.kind) for one in profile.columns]
    previews = [_of_a_column(*column, respondent, fewest) for column in columns]
    return previews + [ColumnPreview(name, "category", is_identifier=True) for name in profile.personal]


def _of_a_column(name: str, asked: str, kind: ColumnKind, respondent: Respondent, fewest: int) -> ColumnPreview:
    if kind == "number" or kind == "date":
        interview = Interview(find_histogram(asked, kind, Terms(1, fewest)), 1)
        while question := interview.question:
            interview.receive(respondent.answer(question))
        return ColumnPreview(name, kind, span=usual_range(interview.result, fewest) if interview.result else None)
    if kind != "category":
        return ColumnPreview(name, kind)
    answers = respondent.column(asked, kind)
    assert isinstance(answers, NameAnswers)
    names = tuple(answers.shared_names)
    return ColumnPreview(name, kind, names, answers.names_held - len(names), answers.is_withheld)
