"""Surveys the target's further columns when every client's rows are on this machine."""

from __future__ import annotations

import numpy as np

from tailorfed.data.examples import Target
from tailorfed.data.options import DataOptions
from tailorfed.data.outcomes.columns import in_role
from tailorfed.data.phrases import shown
from tailorfed.data.small_cells import CellRule
from tailorfed.data.split.shares import GIVEN_UP, TRAIN
from tailorfed.data.survey.answers import Respondent
from tailorfed.data.survey.cohort import Cohort
from tailorfed.data.survey.simulated import Simulation
from tailorfed.data.target_survey.outcomes import (
    OutcomeAnswers,
    OutcomeFindings,
    OutcomePlan,
    outcome_profiles,
    survey_outcomes,
)
from tailorfed.errors import InputError
from tailorfed.tasks.task import EVENT


def shared_outcomes(
    target: Target,
    client: np.ndarray,
    people: np.ndarray | None,
    split: np.ndarray,
    options: DataOptions,
    rule: CellRule,
) -> OutcomeFindings:
    """Returns what a team would find. Every array has an entry for each row; held-out clients' are `GIVEN_UP`."""
    rows = np.flatnonzero(split != GIVEN_UP)
    simulation = Simulation(len(np.unique(client[rows])), rule)

    def cohort(some: np.ndarray) -> Cohort:
        return Cohort.of(client[some], None if people is None else people[some], simulation.policy)

    event = in_role(target.beside, EVENT)
    if event and event.values[split == TRAIN].sum() < rule.fewest:
        raise InputError(
            f"The event {shown(event.name)} happens in fewer than {rule.fewest} training rows, so there is nothing "
            "that may be learned. Check --event, or add rows."
        )
    numbers = None if target.task.has_classes else target.values
    answers = OutcomeAnswers(numbers, target.beside, np.flatnonzero(split == TRAIN), rows, cohort, target.further)
    plan = OutcomePlan(target.task, options, [outcome_profiles(target.beside)])
    return simulation.run(survey_outcomes(plan, simulation.terms), Respondent(simulation.policy, answers.column))
