"""A data dictionary in a simulation, which then settles what it would for a team."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data.options import DataOptions
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.tables.reader import Roles
from tailorfed.data.read.tables.table import Kind, Listed, Remarks, Table
from tailorfed.data.sites.dictionary import given_outline, read_dictionary
from tailorfed.data.sites.differences import DifferencesError, SiteRows, find_differences
from tailorfed.data.sites.folder_check import site_profile
from tailorfed.data.sites.member_table import kind_beside, with_teams_columns
from tailorfed.data.sites.outline import Outline, match_names
from tailorfed.data.survey.questions import TARGET
from tailorfed.tasks import CLASSIFICATION, REGRESSION, find_task


class SimulatedDictionary:
    """Its `roles` have only the listed columns as features. Its `task` is None where nothing settles that."""

    def __init__(self, roles: Roles, options: DataOptions, remarks: Remarks) -> None:
        assert options.dictionary
        outline = given_outline(read_dictionary(Path(options.dictionary)), (), options)
        assert outline
        self._outline: Outline = outline
        self._options = options
        roles, self._kinds, self._spare = with_teams_columns(roles, outline, remarks)
        texts: dict[str, Kind] = {name: "text" for name, kind in self._kinds.items() if kind == "text"}
        self.roles = replace(roles, forced=texts | roles.forced)
        self.task = find_task(options.task)
        if self.task is None and outline.target == "measurements":
            self.task = REGRESSION
        elif self.task is None and outline.facts_of(TARGET).allowed:
            self.task = CLASSIFICATION

    def kind_of(self, reader: ColumnReader, name: str) -> Kind:
        return kind_beside(self._kinds, self._options, reader, name)

    def applied(self, table: Table) -> Table:
        """Raises `InputError` with every difference between the dictionary and all rows together."""
        options = self._options
        outline = self._outline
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
            spare=self._spare,
        )
        if found := find_differences(rows, outline):
            raise DifferencesError(f"The data differs from {options.dictionary}:", [one.describe() for one in found])
        own_names = match_names(dict(outline.columns), columns) | {TARGET: TARGET}
        facts = {own: outline.facts_of(name) for name, own in own_names.items()}
        return replace(table, listed={name: Listed(one.limits, one.allowed) for name, one in facts.items()})
