"""The evidence from rows that are at hand: a simulation's, a member's own, or those given to `evaluate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tailorfed.data.federation import Federation
from tailorfed.data.schema import Schema
from tailorfed.evaluate.evidence.amounts import amount_evidence, amount_sums
from tailorfed.evaluate.evidence.cells import people_of
from tailorfed.evaluate.evidence.characteristics import describe_sites
from tailorfed.evaluate.evidence.intervals import coverage_warnings, prediction_intervals
from tailorfed.evaluate.evidence.risks import risk_evidence, risk_sums
from tailorfed.evaluate.evidence.scores import metric_estimates, metric_sums
from tailorfed.evaluate.evidence.subgroups import subgroup_names, subgroup_scores, subgroup_sums
from tailorfed.evaluate.outcome import Repeat
from tailorfed.evaluate.people import Sample
from tailorfed.evaluate.results.evidence import Evidence, MethodEvidence
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scorer import Scorer
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics import comparison

BandSums = dict[str, np.ndarray]  # by event or outcome


def add_evidence(results: Results, repeat: Repeat, fewest: int) -> None:
    """Adds the evidence, and each method's prediction intervals. No figure describes fewer than `fewest` people."""
    if not results.ranking:
        return
    federation = repeat.federation
    scored = Scorer(federation, results.metric, fewest == 1).pooled_rows
    for label, method in results.finished.items():
        if intervals := prediction_intervals(federation, repeat.outcomes[label], scored):
            method.prediction_intervals = intervals
    results.warnings += coverage_warnings(results, Sample.of_test_rows(federation).people_by_group().sum())
    outputs = {label: repeat.outcomes[label].outputs_on_test(federation) for label in shown_methods(results.ranking)}
    results.evidence = evidence_of(federation, outputs, results.metric, scored, fewest)


def shown_methods(ranking: Sequence[str]) -> list[str]:
    """Returns the chosen method, and training alone or, if that was chosen, the runner-up."""
    return list(ranking[:2]) if ranking[0] == ALONE else [ranking[0], *(name for name in ranking if name == ALONE)]


def evidence_of(
    federation: Federation, outputs: Mapping[str, np.ndarray], metric: str, scored: np.ndarray, fewest: int
) -> Evidence:
    """Returns the evidence for the first method in `outputs`, on the `scored` test rows."""
    schema = federation.schema
    sample = Sample.of_test_rows(federation).together(scored)
    methods = {}
    for label, ours in outputs.items():
        methods[label] = method_evidence(*bands_of(federation, ours, scored), schema, fewest)
        methods[label].scores = metric_estimates(metric_sums(schema, ours[scored], sample), schema)
    chosen = next(iter(outputs))
    by_subgroup = subgroups_of(federation, outputs[chosen], outputs.get(ALONE), metric, scored, fewest)
    return Evidence(
        method=chosen,
        characteristics=describe_sites(federation, fewest),
        methods=methods,
        notes=weight_notes(schema),
        subgroups=subgroup_scores(
            by_subgroup, schema.task.metric(metric), schema, chosen != ALONE and ALONE in outputs
        ),
    )


def weight_notes(schema: Schema) -> list[str]:
    if schema.task.unweighted is schema.task:
        return []
    return ["The scores go by the rows' weights. In the characteristics, curves and calibration every row counts once."]


def bands_of(federation: Federation, outputs: np.ndarray, scored: np.ndarray) -> tuple[BandSums, BandSums]:
    """Returns the exact band sums of the events, and those of the numbers."""
    test = federation.test
    people = people_of(federation, test)[scored]
    return band_sums_of(federation.schema, outputs[scored], test.y[scored], people)


def band_sums_of(schema: Schema, outputs: np.ndarray, y: np.ndarray, people: np.ndarray) -> tuple[BandSums, BandSums]:
    risks: BandSums = {}
    amounts: BandSums = {}
    for outcome in schema.task.observed(y, schema, outputs):
        risks |= risk_sums(outcome, people)
        amounts |= amount_sums(outcome, people)
    return risks, amounts


def method_evidence(risks: BandSums, amounts: BandSums, schema: Schema, fewest: int) -> MethodEvidence:
    """Returns what the band sums show, without the outcomes of which they have too few people."""
    outcomes = {outcome.name: outcome for outcome in schema.task.observed(schema.task.blank_targets(0), schema)}
    return MethodEvidence(
        risks={name: found for name, sums in risks.items() if (found := risk_evidence(sums, fewest))},
        amounts={
            name: of_amount
            for name, sums in amounts.items()
            if (of_amount := amount_evidence(sums, outcomes[name], fewest))
        },
    )


def subgroups_of(
    federation: Federation, outputs: np.ndarray, alone: np.ndarray | None, metric: str, scored: np.ndarray, fewest: int
) -> np.ndarray:
    """Returns `subgroup_sums` of the `scored` test rows."""
    schema = federation.schema
    test = federation.test
    if test.source is None or not len(scored):
        return np.zeros((len(subgroup_names(schema)), comparison.SIZE))
    ours = outputs[scored]
    return subgroup_sums(
        schema.task.metric(metric),
        ours,
        ours if alone is None or alone is outputs else alone[scored],
        Sample.of_test_rows(federation).together(scored),
        replace(test.source, places=test.source.places[scored]),
        people_of(federation, test)[scored],
        schema,
        fewest,
    )
