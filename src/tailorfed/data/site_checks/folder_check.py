"""Runs the check that a team's members make at home, for a simulated folder with a table for each site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import match_names
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.table import Table
from tailorfed.data.site_checks.differences import Difference, DifferencesError, SiteRows, find_differences
from tailorfed.data.site_checks.outline import Outline, outline_of
from tailorfed.data.site_checks.profile import Profile, TargetProfile, column_profile
from tailorfed.data.site_checks.usage import survey_usage
from tailorfed.data.small_cells import CellRule
from tailorfed.data.survey.answers import ColumnAnswers, Respondent
from tailorfed.data.survey.inquiry import together
from tailorfed.data.survey.name_answers import ClassAnswers
from tailorfed.data.survey.names import find_names
from tailorfed.data.survey.questions import TARGET, Kind
from tailorfed.data.survey.simulated import Simulation
from tailorfed.data.survey.table_answers import TableAnswers

_MOST_SHOWN = 30


def checked_sites(table: Table, raw: RawTable, headers: Mapping[str, Sequence[str]], options: DataOptions) -> Table:
    """Returns the table without the columns that most sites lack. Raises `InputError` with every difference.

    `raw` has the same rows, and `headers` are the columns of each of its files.
    """
    site, names = pd.factorize(np.array([origin.stem for origin in raw.origins], dtype=object)[raw.origin_of])
    if len(names) < 2 or table.client is None or not np.array_equal(site, pd.factorize(table.client)[0]):
        return table
    header_of = {origin.stem: headers[origin.name] for origin in raw.origins}
    found, outline = differences_by_site(table, site, {name: header_of[name] for name in names}, options)
    if lines := [f"{shown(name)}: {one.describe(name)}" for name in found for one in found[name]]:
        more = [f"And {counted(len(lines) - _MOST_SHOWN, 'more difference')}."] if len(lines) > _MOST_SHOWN else []
        ending = "--drop leaves a column out at every site. --confirm all accepts every difference that may be real."
        raise DifferencesError(f"The sites in {raw.name} differ:", [*lines[:_MOST_SHOWN], *more], ending)

    shared = dict(outline.columns)
    if not (unshared := [str(name) for name in table.features if name not in shared]):
        return table
    note = f"Left out {listed(unshared)}, which most sites lack."
    return replace(table, features=table.features.drop(columns=unshared), notes=(*table.notes, note))


def differences_by_site(
    table: Table, site: np.ndarray, headers: Mapping[str, Sequence[str]], options: DataOptions
) -> tuple[dict[str, list[Difference]], Outline]:
    """Returns each site's differences, and the outline of them all.

    `headers` has each site's columns by its name, and `site` each row's index among the sites.
    """
    rows_of = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
    profiles = [site_profile(table, rows, header) for header, rows in zip(headers.values(), rows_of, strict=True)]
    outline = _surveyed(table, site, profiles, options)
    labels = np.array(table.classes, dtype=object)[table.target] if table.classes else table.target
    found = {}
    for name, rows, profile in zip(headers, rows_of, profiles, strict=True):
        site_rows = SiteRows(
            profile,
            table.features.iloc[rows],
            pd.Series(labels[rows]),
            None if table.people is None else table.people[rows],
            options.min_cell,
            confirmed=[given.removeprefix(f"{name}/") for given in options.confirm],
        )
        found[name] = find_differences(site_rows, outline)
    return found, outline


def site_profile(table: Table, rows: np.ndarray, header: Sequence[str]) -> Profile:
    columns = tuple(column_profile(table, name, rows) for name in match_names(map(str, table.features), header))
    target = TargetProfile(name=table.target_name, kind="text", holds="words" if table.classes else "measurements")
    return Profile(form="table", target=target, columns=columns)


def _surveyed(table: Table, site: np.ndarray, profiles: Sequence[Profile], options: DataOptions) -> Outline:
    """Surveys as much as the check needs. It uses all rows, because they are not split yet."""
    outline = outline_of(profiles)
    simulation = Simulation(len(profiles), CellRule(options.min_cell))
    answers = TableAnswers(table, np.arange(len(site)), site, simulation.policy)

    def column(name: str, kind: Kind) -> ColumnAnswers:
        if name != TARGET:
            return answers.column(name, kind)
        return ClassAnswers(table.target, table.classes, answers.cohort, np.ones(len(site), dtype=bool))

    named = [name for name, kind in outline.columns if kind == "category"]
    if table.classes:
        named.append(TARGET)
    inquiries = [find_names(name, simulation.terms) for name in named]
    inquiry = together(survey_usage(profiles, outline, simulation.terms), *inquiries)
    usage, *common = simulation.run(inquiry, Respondent(simulation.policy, column))
    usage |= {name: (found, None) for name, found in zip(named, common, strict=True)}
    facts = {
        name: outline.facts_of(name).model_copy(update={"common": found, "typical": typical})
        for name, (found, typical) in usage.items()
    }
    return outline.model_copy(update={"facts": facts})
