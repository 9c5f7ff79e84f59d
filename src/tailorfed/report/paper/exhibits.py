"""All exhibits of a run, a team or an evaluation, in a paper's order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tailorfed.errors import InputError
from tailorfed.evaluate.results.evaluation import Evaluation
from tailorfed.evaluate.results.evidence import Estimate, Evidence
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scores import ComparedScores, Scores, ScoreSummary
from tailorfed.evaluate.results.task_info import TaskInfo
from tailorfed.report.paper.exhibit import Cell, Exhibit, Table, estimate_of, headings_of, in_cells, with_interval
from tailorfed.report.paper.forests import client_exhibit, left_out_exhibit, subgroup_exhibit
from tailorfed.report.paper.performance import method_name, performance_exhibits
from tailorfed.report.paper.sites import characteristics_exhibit
from tailorfed.report.paper.time_to_event import time_exhibits
from tailorfed.report.sections.time_to_event import named_groups, risk_groups
from tailorfed.report.wording import Units
from tailorfed.store.files import write_atomically

_Measure = tuple[str, Estimate | None, Callable[[float], str]]
_TWO_DECIMALS = "{:z.2f}".format


def paper_exhibits(results: Results) -> list[Exhibit]:
    """Returns what the results' evidence shows. Those of the first release have none."""
    evidence = results.evidence
    if evidence is None:
        return []
    methods = {label: results.finished[label] for label in evidence.methods}
    coverage = {label: of.prediction_intervals.coverage for label, of in methods.items() if of.prediction_intervals}
    table = _performance(evidence, methods, coverage, results.task, results.metric)
    is_of_a_team = results.run.team is not None and not results.run.is_of_a_member
    sites = len(results.data.clients), is_of_a_team
    return list(_exhibits(evidence, table, methods[evidence.method], results.metric, Units.of(results), *sites))


def left_out_exhibits(results: Results) -> list[Exhibit]:
    """Returns a forest plot for each method that `--leave-one-out` has tried, best first."""
    tried = {label: method.leave_one_out for label, method in results.finished.items() if method.leave_one_out}
    exhibits = [
        left_out_exhibit(f"leave-one-out-{number}".removesuffix("-1"), label, found, results.metric, Units.of(results))
        for number, (label, found) in enumerate(tried.items(), start=1)
    ]
    return list(filter(None, exhibits))


def time_to_event_exhibits(results: Results) -> list[Exhibit]:
    curves = results.time_to_event
    if curves is None:
        return []
    observed = curves.clients | ({"all together": curves.everyone} if curves.everyone else {})
    return list(time_exhibits(observed, risk_groups(results), curves.horizon, results.data.target))


def evaluation_exhibits(evaluation: Evaluation, task: TaskInfo, target: str) -> list[Exhibit]:
    evidence = evaluation.evidence
    label = evaluation.method
    table = _performance(evidence, {label: evaluation}, {label: evaluation.interval_coverage}, task, evaluation.metric)
    units = Units.for_scores(task.metrics[evaluation.metric], [evaluation.test.pooled])
    exhibits = list(_exhibits(evidence, table, evaluation, evaluation.metric, units, len(evaluation.clients), False))
    if curves := evaluation.time_to_event:
        exhibits += time_exhibits({}, named_groups(curves, label), curves.horizon, target)
    return exhibits


def save_exhibits(exhibits: list[Exhibit], folder: Path) -> list[Path]:
    """Writes each as NAME.csv, and each figure as NAME.svg. Returns the files."""
    if not exhibits:
        raise InputError("These results have no figures to save. Score the models with `tailorfed evaluate --figures`.")
    files = {
        folder / f"{exhibit.name}.{suffix}": text for exhibit in exhibits for suffix, text in exhibit.files().items()
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}. Choose another folder.") from None
    for path, text in files.items():
        write_atomically(path, text)
    return list(files)


def _exhibits(
    evidence: Evidence,
    table: Exhibit,
    chosen: ComparedScores,
    metric: str,
    units: Units,
    clients: int,
    is_of_a_team: bool,
) -> Iterator[Exhibit]:
    if evidence.characteristics:
        yield characteristics_exhibit(evidence.characteristics, clients, is_of_a_team)
    if table.numbers.rows:
        yield table
    yield from performance_exhibits(evidence)
    if by_client := client_exhibit(chosen, evidence.method, metric, units):
        yield by_client
    if evidence.subgroups:
        yield subgroup_exhibit(evidence, _estimate(chosen.test), metric, units)


def _performance(
    evidence: Evidence, methods: Mapping[str, Scores], coverage: Mapping[str, float | None], task: TaskInfo, metric: str
) -> Exhibit:
    """Returns the table of every score and measure of calibration, with a column for each method."""
    shown: dict[str, dict[str, str]] = {}
    numbers: list[list[Cell]] = []
    for label, scores in methods.items():
        measures = [
            *_scores(scores, evidence.methods[label].scores, task, metric),
            *_calibration_measures(evidence, label),
        ]
        if (covered := coverage.get(label)) is not None:
            measures.append(
                ("Rows in their 90% prediction interval", Estimate(value=covered, interval=None), "{:.1%}".format)
            )
        for name, estimate, write in measures:
            if estimate is not None:
                shown.setdefault(name, {})[label] = with_interval(estimate, write)
                numbers.append([label, name, *in_cells(estimate)])
    rows = [[name, *(cells.get(label, "-") for label in methods)] for name, cells in shown.items()]
    return Exhibit(
        "performance",
        "Performance",
        "On the test rows, with 95% intervals. Perfect calibration has a slope of 1 and an intercept or bias of 0.",
        Table(["method", "measure", *headings_of("value")], numbers),
        shown=Table(["Measure", *map(method_name, methods)], rows),
    )


def _estimate(summary: ScoreSummary) -> Estimate | None:
    return estimate_of(summary.pooled, summary.interval)


def _scores(scores: Scores, estimates: Mapping[str, Estimate], task: TaskInfo, metric: str) -> Iterator[_Measure]:
    """Yields the run's metric first, as the verdict has it."""
    others = {name: estimates.get(name) or _estimate(of) for name, of in scores.metrics.items() if name != metric}
    for name, estimate in {metric: _estimate(scores.test), **others}.items():
        units = Units.for_scores(task.metrics[name], [estimate.value if estimate else None])
        yield units.label[0].upper() + units.label[1:], estimate, units.score


def _calibration_measures(evidence: Evidence, label: str) -> Iterator[_Measure]:
    found = evidence.methods[label]
    has_several = len(found.risks) + len(found.amounts) > 1
    for name, risk in found.risks.items():
        of = f" of {name}" if has_several else ""
        yield f"Calibration slope{of}", risk.slope, _TWO_DECIMALS
        yield f"Calibration intercept{of}", risk.intercept, _TWO_DECIMALS
        yield f"Observed over expected{of}", risk.observed_to_expected, _TWO_DECIMALS
    for name, amount in found.amounts.items():
        of = f" of {name}" if has_several else ""
        yield f"Calibration slope{of}", amount.slope, _TWO_DECIMALS
        yield f"Bias{of} (observed less predicted)", amount.bias, "{:z,.3g}".format
