"""Test scores in subgroups: each category of a column, and the rows below and above a number's mean."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data.federation import TableRows
from tailorfed.data.schema import Schema
from tailorfed.evaluate.evidence.cells import in_withheld_cell, without_strays
from tailorfed.evaluate.evidence.scores import as_comparison, first_estimate, score_of
from tailorfed.evaluate.evidence.variables import input_variables
from tailorfed.evaluate.metrics import unit_of
from tailorfed.evaluate.people import Sample
from tailorfed.evaluate.results.evidence import MISSING, OTHER, SubgroupScore
from tailorfed.evaluate.statistics import comparison
from tailorfed.tasks import Metric


def subgroup_names(schema: Schema) -> list[tuple[str, str]]:
    """Returns the column and the level of each subgroup."""
    return [(variable.name, level) for variable in input_variables(schema) for level in variable.subgroups]


def subgroup_sums(
    metric: Metric,
    outputs: np.ndarray,
    baseline: np.ndarray,
    sample: Sample,
    source: TableRows,
    people: np.ndarray,
    schema: Schema,
    fewest: int,
) -> np.ndarray:
    """Returns a comparison with the baseline for each subgroup, or zeros where it is withheld.

    Args:
        metric: The run's metric.
        outputs: The method's outputs on the rows.
        baseline: Those that it is compared with.
        sample: The rows.
        source: Their columns.
        people: Each row's person, for the small-cell rule.
        schema: The run's schema.
        fewest: The fewest people in a subgroup.
    """
    blocks = [np.zeros((0, comparison.SIZE))]
    has_repeats = np.bincount(sample.people).max() > 1
    for variable in input_variables(schema):
        stray = np.isin(variable.subgroups, (OTHER, MISSING))
        levels = without_strays(variable.subgroup_of(variable.values(source)), stray, people, fewest, sample.groups, 1)
        count = len(variable.subgroups)
        is_shown = np.bincount(levels[~in_withheld_cell(levels, people, fewest)], minlength=count) > 0
        by_level = replace(sample, groups=levels, count=count)
        if has_repeats:  # a person with rows in two subgroups counts in each
            by_level = replace(by_level, people=np.unique(sample.people * count + levels, return_inverse=True)[1])
        compared = comparison.compare(metric, outputs, baseline, by_level)
        blocks.append(np.array([compared.vector(level) for level in range(count)]) * is_shown[:, None])
    return np.vstack(blocks)


def subgroup_scores(sums: np.ndarray, metric: Metric, schema: Schema, is_compared: bool) -> list[SubgroupScore]:
    """Returns the scores of the subgroups that have one. A column that has only one such subgroup says nothing."""
    unit = unit_of(metric, schema)
    by_column: dict[str, list[SubgroupScore]] = {}
    for (column, level), vector in zip(subgroup_names(schema), sums, strict=True):
        compared = as_comparison(metric, vector)
        rows = round(compared.totals[0, 0])
        if rows > 0 and (test := score_of(compared, unit)):
            gains = compared.gains(unit)
            gain = first_estimate(gains.gain, gains.low, gains.high) if is_compared else None
            score = SubgroupScore(column=column, level=level, rows=rows, test=test, gain=gain)
            by_column.setdefault(column, []).append(score)
    return [score for scores in by_column.values() if len(scores) > 1 for score in scores]
