"""The clients' side of a survey: it answers each part of a question."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tailorfed.data.survey import questions
from tailorfed.data.survey.cohort import Policy
from tailorfed.data.survey.name_answers import ClassAnswers, NameAnswers
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import Kind, Part, Pooled, Question
from tailorfed.errors import InputError

ColumnAnswers = NumberAnswers | NameAnswers


class Respondent:
    """Answers for one client or, in a simulation, gives the sum of all clients' answers.

    Args:
        column: Gives the answers about a column, read as the kind that is asked for. It is called once for each.
        counts: Gives the answer to a part that is about no column.
    """

    def __init__(
        self,
        policy: Policy,
        column: Callable[[str, Kind], ColumnAnswers],
        counts: Callable[[Part], np.ndarray] | None = None,
    ) -> None:
        self.policy = policy
        self._make_column = column
        self._counts = counts
        self._columns: dict[tuple[str, Kind, Pooled], ColumnAnswers] = {}

    def column(self, name: str, kind: Kind, pooled: Pooled = "all") -> ColumnAnswers:
        if pooled != "all" and (self.policy.select or not self.policy.can_pool):
            return self.column(name, kind)
        if (key := (name, kind, pooled)) not in self._columns:
            if pooled == "all":
                self._columns[key] = self._make_column(name, kind)
            else:
                self._columns[key] = self.column(name, kind).rounded(but_tiny=pooled == "tiny")
        return self._columns[key]

    def answer(self, question: Question) -> np.ndarray:
        if self.policy.select and math.isinf(question.sensitivity):
            raise InputError("The coordinator asks for figures that row-level privacy does not cover. None were sent.")
        return np.concatenate([self._answer(part) for part in question.parts]).astype(np.float64)

    def _answer(self, part: Part) -> np.ndarray:
        if isinstance(part, questions.Sizes | questions.ImageCounts):
            assert self._counts
            return self._counts(part)
        kind = "category" if part.kind == "text" else part.kind
        if isinstance(part, questions.Losses):
            return self.column(part.column, kind).losses(part)
        column = self.column(part.column, kind, part.pooled)
        match part, column:
            case questions.Presence(), _:
                return column.presence()
            case questions.Habits(), _:
                return column.habits()
            case questions.Ranges(bounds=edges), NumberAnswers():
                return column.ranges(edges)
            case questions.Moments() as moments, NumberAnswers():
                return column.moments(moments)
            case questions.Angles() as angles, NumberAnswers() if self.policy.select:
                return column.angles(angles)
            case questions.Magnitudes(), NumberAnswers():
                return column.magnitudes()
            case questions.Hashes() as asked, NameAnswers():
                return column.hashes(asked)
            case questions.Lengths(hashes=hashes), NameAnswers():
                return column.lengths(hashes)
            case questions.Spellings() as spellings, NameAnswers():
                return column.spellings(spellings)
            case questions.Others(hashes=hashes), NameAnswers():
                return column.others(hashes)
            case questions.Words(buckets=buckets), NameAnswers():
                return column.words(buckets)
            case questions.TrainingRows(hashes=hashes), ClassAnswers():
                return column.training_rows(hashes)
        raise InputError(f"The coordinator asks for {part.ask} of a column that has none.")
