"""What clients tell of a table's training rows."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Cohort, Policy
from tailorfed.data.survey.identifiers import find_identifiers, people_named_by
from tailorfed.data.survey.name_answers import NameAnswers
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import Kind
from tailorfed.data.tables.summary import as_categories, as_numbers
from tailorfed.data.tables.table import Table


class TableAnswers:
    """`rows` are the training rows, client by client and in the order of the file, and `client` says whose each is."""

    def __init__(self, table: Table, rows: np.ndarray, client: np.ndarray, policy: Policy) -> None:
        self._features = table.features.iloc[rows]
        self.identifiers = find_identifiers(self._features, client, table.forced)
        if table.people is None:
            people = people_named_by(self._features, client, self.identifiers)
        else:
            people = table.people[rows]
        self.cohort = Cohort.of(client, people, policy)

    def column(self, name: str, kind: Kind) -> ColumnAnswers:
        """A column that is not there counts as empty."""
        return self.answers(name, self._features.get(name), kind, name)

    def answers(self, name: str, column: pd.Series | None, kind: Kind, own_name: str) -> ColumnAnswers:
        """About the `column`, which the team calls `name`."""
        cohort, rows = self.cohort, len(self._features)
        if kind == "number" or kind == "date":
            numbers = None if column is None else as_numbers(column)
            return NumberAnswers(np.full(rows, np.nan) if numbers is None else numbers, cohort)
        codes, keys = (np.zeros(rows, np.int64), np.array([""])) if column is None else as_categories(column)
        is_withheld = self.identifiers[own_name][cohort.client] if own_name in self.identifiers else False
        return NameAnswers(name, codes - 1, keys[1:].tolist(), cohort, self._features.shape[1], is_withheld)
