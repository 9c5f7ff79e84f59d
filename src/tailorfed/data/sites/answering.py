"""A member's side of the survey."""

from __future__ import annotations

from functools import partial

import numpy as np

from tailorfed.data.sites.member_arrays import MemberArrays, MemberImages
from tailorfed.data.sites.member_data import MemberData
from tailorfed.data.split.choice import DrawnSplit
from tailorfed.data.split.shares import TRAIN
from tailorfed.data.survey.answers import ColumnAnswers, Respondent
from tailorfed.data.survey.cohort import Cohort, Policy, Select
from tailorfed.data.survey.name_answers import ClassAnswers
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import TARGET, Kind, Part, Sizes
from tailorfed.data.target_survey.outcomes import OutcomeAnswers, is_asked_of_target
from tailorfed.errors import InputError


class SiteAnswers:
    """A member's answers. `sizes` are its training, validation and test rows, and `people` the people among them."""

    def __init__(
        self,
        data: MemberData,
        drawn: DrawnSplit,
        sizes: tuple[int, int, int],
        min_cell: int,
        team_min_cell: int,
        is_stream: bool,
    ) -> None:
        self._data = data
        self._drawn = drawn
        self._sizes = sizes
        self._is_stream = is_stream
        self._min_cell = min_cell
        self._team_min_cell = team_min_cell
        self._train = np.sort(drawn.parts[TRAIN][0])
        self.people: tuple[int, ...] = sizes
        if drawn.people is not None:
            self.people = tuple(len(np.unique(drawn.people[rows])) for rows, _ in drawn.parts)
        self._latest: Respondent | None = None

    def respondent(self, members: int, hidden: bool, secret: bytes, select: Select | None) -> Respondent:
        """Returns the respondent for these terms.

        A member with a stricter small-cell rule than its team cannot leave the rule to the team's totals.
        """
        may_pool = hidden and self._min_cell <= self._team_min_cell
        policy = Policy(members, self._min_cell, may_pool, select, secret, share=hidden / members)
        if self._latest is None or self._latest.policy != policy:
            of_features = self._data.answers(self._train, policy)

            def column(name: str, kind: Kind) -> ColumnAnswers:
                if is_asked_of_target(name):
                    return self._outcomes(policy).column(name, kind)
                return self._target(kind, policy) if name == TARGET else of_features(name, kind)

            self._latest = Respondent(policy, column, lambda part: self._counts(part, policy))
        return self._latest

    def _cohort(self, rows: np.ndarray, policy: Policy) -> Cohort:
        people = self._drawn.people
        return Cohort.of(np.zeros_like(rows), None if people is None else people[rows], policy)

    def _outcomes(self, policy: Policy) -> OutcomeAnswers:
        target = self._data.target
        rows = np.sort(np.concatenate([rows for rows, _ in self._drawn.parts]))
        cohort = partial(self._cohort, policy=policy)
        return OutcomeAnswers(target.numbers, target.beside, self._train, rows, cohort, target.further)

    def _target(self, kind: Kind, policy: Policy) -> ColumnAnswers:
        target = self._data.target
        train = self._train
        if kind == "number":
            numbers = np.full(len(train), np.nan) if target.numbers is None else target.numbers[train]
            return NumberAnswers(numbers, self._cohort(train, policy))
        rows = np.sort(np.concatenate([rows for rows, _ in self._drawn.parts]))
        names, places = target.classes
        return ClassAnswers(
            np.full(len(rows), -1) if target.codes is None else places[target.codes[rows]],
            names,
            self._cohort(rows, policy),
            np.isin(rows, train) & (target.codes is not None),
            np.bincount(places, np.broadcast_to(target.more, len(places)), len(names)).astype(np.int64),
            are_plain=isinstance(self._data, MemberArrays) and target.numbers is not None,
            keeps_rows=self._is_stream,
        )

    def _counts(self, part: Part, policy: Policy) -> np.ndarray:
        is_exact = policy.can_pool or policy.select is not None
        if isinstance(part, Sizes):
            is_shared = is_exact or sum(self.people) >= policy.fewest
            return np.array([*self._sizes, *self.people]) * is_shared
        counts = np.zeros(0)
        if isinstance(self._data, MemberImages):
            counts = self._data.image_counts(1 if is_exact else policy.fewest)
        if len(counts) != part.size:
            raise InputError("The coordinator asks about images that this data does not have. Nothing was sent.")
        return counts
