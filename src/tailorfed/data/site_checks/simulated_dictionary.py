"""A data dictionary in a simulation, which then settles what it would for a team."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import match_names
from tailorfed.data.options import DataOptions
from tailorfed.data.read.table import ColumnKind, Kind, Listed, Table
from tailorfed.data.site_checks.dictionary import given_outline, read_dictionary
from tailorfed.data.site_checks.differences import DifferencesError, SiteRows, find_differences
from tailorfed.data.site_checks.folder_check import site_profile
from tailorfed.data.survey.questions import TARGET
from tailorfed.tasks import CLASSIFICATION, REGRESSION, find_task


class SimulatedDictionary:
    """The dictionary that the options name. Without one, it changes nothing.

    Attributes:
        columns: The listed columns, with their kinds.
        task: The task that the options or the dictionary settle, if they do.
    """

    def __init__(self, options: DataOptions) -> None:
        self._options = options
        self._outline = None
        self.columns: dict[str, ColumnKind] = {}
        self.task = find_task(options.task)
        if not options.dictionary:
            return
        self._outline = given_outline(read_dictionary(Path(options.dictionary)), (), options)
        assert self._outline
        self.columns = dict(self._outline.columns)
        if self.task is None and self._outline.target == "measurements":
            self.task = REGRESSION
        elif self.task is None and self._outline.facts_of(TARGET).allowed:
            self.task = CLASSIFICATION

    def applied(self, table: Table, spare: dict[str, ColumnKind]) -> Table:
        """Returns the table with the dictionary's ranges and categories. `spare` are the columns that it lacks.

        Raises:
            InputError: The rows differ from the dictionary. The message names every difference.
        """
        options = self._options
        outline = self._outline
        if outline is None:
            return table
        names = match_names(self.columns, map(str, table.features))
        texts: dict[str, Kind] = {column: "text" for name, column in names.items() if self.columns[name] == "text"}
        table = replace(table, forced=texts | table.forced)
        columns = list(map(str, table.features))
        profile = site_profile(table, np.arange(len(table.target)), columns)
        profile = profile.model_copy(update={"personal": table.not_inputs})
        labels = np.array(table.classes, dtype=object)[table.target] if table.classes else table.target
        rows = SiteRows(
            profile,
            table.features,
            pd.Series(labels),
            table.people,
            options.min_cell,
            confirmed=options.confirm,
            spare=spare,
        )
        if found := find_differences(rows, outline):
            raise DifferencesError(f"The data differs from {options.dictionary}:", [one.describe() for one in found])
        facts = {column: outline.facts_of(name) for name, column in (names | {TARGET: TARGET}).items()}
        return replace(table, listed={name: Listed(one.limits, one.allowed) for name, one in facts.items()})
