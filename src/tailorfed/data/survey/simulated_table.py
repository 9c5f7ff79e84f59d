"""Surveys a table that has every client's rows."""

from __future__ import annotations

import numpy as np

from tailorfed.data.read.table import Listed, Table
from tailorfed.data.small_cells import CellRule
from tailorfed.data.survey.answers import Respondent
from tailorfed.data.survey.columns import ColumnPlan, Finding, survey_columns
from tailorfed.data.survey.questions import Kind
from tailorfed.data.survey.simulated import Simulation, rows_by_client
from tailorfed.data.survey.table_answers import TableAnswers
from tailorfed.errors import InputError


def survey_table(table: Table, train_rows: list[np.ndarray], rule: CellRule) -> list[Finding]:
    rows, client = rows_by_client(train_rows)
    if not len(rows):
        raise InputError("There are no training rows. Mark some rows train, or keep fewer for testing.")
    plans = [_plan(table, str(name)) for name in table.features]
    simulation = Simulation(len(train_rows), rule)
    answers = TableAnswers(table, rows, client, simulation.policy)
    return simulation.run(survey_columns(plans, simulation.terms), Respondent(simulation.policy, answers.column))


def _plan(table: Table, name: str) -> ColumnPlan:
    limits, values = table.listed.get(name, Listed())
    return ColumnPlan(name, kind_of(table, name), name in table.forced, name in table.seasons_only, values, limits)


def kind_of(table: Table, name: str) -> Kind:
    column = table.features[name]
    if column.dtype.kind == "M":
        return "date"
    if column.dtype.kind in "fiub":
        return "number"
    return "text" if table.forced.get(name) == "text" else "category"
