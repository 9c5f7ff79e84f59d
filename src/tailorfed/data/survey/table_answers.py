"""The clients' answers about a table's training rows."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tailorfed.data.names.column_names import is_person_or_device
from tailorfed.data.names.spelling import find_name
from tailorfed.data.read.parsing.values import as_categories, as_numbers
from tailorfed.data.read.table import Table
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import CROWD, Cohort, Policy
from tailorfed.data.survey.identifiers import find_identifiers, people_named_by
from tailorfed.data.survey.name_answers import NameAnswers
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import Kind


class TableAnswers:
    """Answers about a table.

    `rows` are the training rows, client by client and in the order of the file, and `client` says whose each is.
    """

    def __init__(self, table: Table, rows: np.ndarray, client: np.ndarray, policy: Policy) -> None:
        self._features = table.features.iloc[rows]
        self._names = dict.fromkeys(map(str, table.features))
        self.identifiers = find_identifiers(self._features, client, table.forced)
        self._knows_people = table.group_column is not None
        people = None if table.people is None else table.people[rows]
        if not self._knows_people:
            people = people_named_by(self._features, client, self.identifiers, people)
        is_named_so = table.client_column is not None and is_person_or_device(table.client_column)
        self._are_clients_people = not self._knows_people and (table.person_keys is not None or is_named_so)
        self.cohort = Cohort.of(client, people, policy)

    def column(self, name: str, kind: Kind) -> ColumnAnswers:
        """Returns the answers about a column. One that is absent, or of another kind than asked, counts as empty."""
        local_name = find_name(name, self._names) or name
        return self._answers(name, self._features.get(local_name), kind, local_name)

    def _answers(self, name: str, column: pd.Series | None, kind: Kind, local_name: str) -> ColumnAnswers:
        """Returns the answers about the `column`, which the team calls `name`."""
        rows = len(self._features)
        if kind == "number" or kind == "date":
            numbers = None if column is None else as_numbers(column)
            numbers = np.full(rows, np.nan) if numbers is None else numbers
            return NumberAnswers(numbers, self._cohort_for(numbers, CROWD))
        codes, keys = (np.zeros(rows, np.int64), np.array([""])) if column is None else as_categories(column)
        cohort = self._cohort_for(np.where(codes > 0, codes, np.nan), FEWEST_PEOPLE)
        if self._are_clients_people and cohort.policy.members >= FEWEST_PEOPLE and not cohort.is_noisy:
            cohort = cohort.with_single_people(np.ones(cohort.clients, dtype=bool))
        is_withheld = self.identifiers[local_name][cohort.client] if local_name in self.identifiers else False
        return NameAnswers(name, codes - 1, keys[1:].tolist(), cohort, self._features.shape[1], is_withheld)

    def _cohort_for(self, values: np.ndarray, members: int) -> Cohort:
        """Returns a cohort in which a client whose rows all share a value counts as one person.

        That applies from so many `members` on, among whom a client may well be one person.
        """
        cohort = self.cohort
        if self._knows_people or cohort.is_noisy or cohort.policy.members < members:
            return cohort
        rows = np.flatnonzero(~np.isnan(values))
        client = cohort.client[rows]
        changes = rows[1:][(np.diff(values[rows]) != 0) & (np.diff(client) == 0)]
        return cohort.with_single_people((cohort.rows(changes) == 0) & (cohort.rows(rows) > 1))
