"""The evidence of a team: the sums that each member adds, and what follows from their total.

A member joins or withholds whatever would describe only a few of its people before it sends anything. So the sums are
safe to read even by themselves.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.evaluate import life_tables
from tailorfed.evaluate.evidence import amounts, characteristics, intervals, risks
from tailorfed.evaluate.evidence.bands import ROWS, could_be_sent, safe_to_send
from tailorfed.evaluate.evidence.of_rows import (
    BandSums,
    band_sums_of,
    bands_of,
    method_evidence,
    shown_methods,
    subgroups_of,
    weight_notes,
)
from tailorfed.evaluate.evidence.scores import TIMELESS_SIZE, metric_estimates, metric_sums, metrics_with_intervals
from tailorfed.evaluate.evidence.subgroups import subgroup_names, subgroup_scores
from tailorfed.evaluate.outcome import Repeat
from tailorfed.evaluate.people import Sample
from tailorfed.evaluate.results.evidence import Characteristics, Evidence, MethodEvidence, PredictionIntervals
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.time_to_event import describe_sums, has_time_to_event, life_table_sums
from tailorfed.evaluate.selection import ALONE


@dataclass
class _MethodSums:
    risks: BandSums
    amounts: BandSums
    metrics: np.ndarray
    subgroups: np.ndarray
    coverage: np.ndarray  # the test rows in their prediction interval, and those that have one
    life_tables: np.ndarray

    @classmethod
    def zeros(cls, schema: Schema) -> _MethodSums:
        no_rows = np.zeros((0, schema.outputs)), schema.task.blank_targets(0), np.zeros(0, np.int64)
        by_metric = np.zeros((len(metrics_with_intervals(schema)), TIMELESS_SIZE))
        by_subgroup = np.zeros((len(subgroup_names(schema)), TIMELESS_SIZE))
        tables = np.zeros(life_tables.SIZE if has_time_to_event(schema) else 0)
        return cls(*band_sums_of(schema, *no_rows), by_metric, by_subgroup, np.zeros(2), tables)

    def parts(self) -> list[np.ndarray]:
        bands = [*self.risks.values(), *self.amounts.values()]
        return [*bands, self.metrics, self.subgroups, self.coverage, self.life_tables]

    def evidence(self, schema: Schema) -> MethodEvidence:
        found = method_evidence(_sound(self.risks), _sound(self.amounts), schema, 1)
        found.scores = metric_estimates(self.metrics, schema)
        return found


@dataclass
class EvidenceSums:
    """A member's part of the evidence, or the team's total."""

    characteristics: np.ndarray
    methods: dict[str, _MethodSums]

    @classmethod
    def zeros(cls, schema: Schema, labels: Sequence[str]) -> EvidenceSums:
        return cls(np.zeros(characteristics.sums_size(schema)), {label: _MethodSums.zeros(schema) for label in labels})

    @classmethod
    def of_member(cls, repeat: Repeat, outputs: Mapping[str, np.ndarray], metric: str, fewest: int) -> EvidenceSums:
        """Returns the sums of the one client of `repeat`. `outputs` are each method's on its test rows."""
        federation = repeat.federation
        scored = np.arange(len(federation.test))
        sample = Sample.of_test_rows(federation)
        methods = {}
        for label, ours in outputs.items():
            of_risks, of_amounts = bands_of(federation, ours, scored)
            coverage = np.zeros(2)
            widths = intervals.half_widths(federation, repeat.outcomes[label])
            if np.isfinite(widths).any():
                coverage[:] = intervals.coverage_sums(federation, ours, widths, scored)
            methods[label] = _MethodSums(
                {name: safe_to_send(sums, risks.EDGES, fewest) for name, sums in of_risks.items()},
                {name: safe_to_send(sums, amounts.EDGES, fewest) for name, sums in of_amounts.items()},
                metric_sums(federation.schema, ours, sample)[:, :TIMELESS_SIZE],
                subgroups_of(federation, ours, outputs.get(ALONE), metric, scored, fewest)[:, :TIMELESS_SIZE],
                coverage,
                life_table_sums(federation, ours, fewest),
            )
        return cls(characteristics.characteristic_sums(federation, fewest), methods)

    def parts(self) -> list[np.ndarray]:
        return [self.characteristics, *(part for sums in self.methods.values() for part in sums.parts())]

    def add_to(self, results: Results, schema: Schema, test_people: float) -> None:
        """Adds what a total shows to the team's results. The members have applied the small-cell rule."""
        if has_time_to_event(schema):
            tables = {label: sums.life_tables for label, sums in self.methods.items()}
            results.time_to_event = describe_sums(schema, tables)
        if not results.ranking or not any(part.any() for part in self.parts()):
            return
        for label, method in results.finished.items():
            covered, rows = np.rint(self.methods[label].coverage)
            if rows > 0:
                found = PredictionIntervals(level=intervals.LEVEL, coverage=covered / rows, half_widths={})
                method.prediction_intervals = found
        results.warnings += intervals.coverage_warnings(results, test_people)
        shown = {label: self.methods[label] for label in shown_methods(results.ranking)}
        chosen = results.ranking[0]
        overall = characteristics.site_summary(self.characteristics, schema)
        is_compared = chosen != ALONE and ALONE in shown
        results.evidence = Evidence(
            method=chosen,
            characteristics=None if overall is None else Characteristics(all=overall, sites={}),
            methods={label: sums.evidence(schema) for label, sums in shown.items()},
            subgroups=subgroup_scores(shown[chosen].subgroups, schema.task.metric(results.metric), schema, is_compared),
            notes=[*weight_notes(schema), *_notes(shown[chosen], results.data.n_test)],
        )


def _sound(bands: BandSums) -> BandSums:
    return {name: sums for name, sums in bands.items() if could_be_sent(sums)}


def _notes(sums: _MethodSums, test_rows: int) -> list[str]:
    counted = [round(bands[..., ROWS].sum()) for bands in (*sums.risks.values(), *sums.amounts.values())]
    if not counted:
        return []
    notes = [
        "Each member joined its bands of predictions until each held enough people, so the curves are close, not exact."
    ]
    if max(counted) < test_rows:
        notes.append(
            f"The curves are of {max(counted):,} of the team's {test_rows:,} test rows. A member is left out if it was "
            "away, or if only a few of the people in its test rows have the outcome or lack it."
        )
    return notes
