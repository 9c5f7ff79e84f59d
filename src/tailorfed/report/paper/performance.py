"""The figures of calibration, discrimination and clinical use, and the table of thresholds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tailorfed.evaluate.evidence.risks import ROUND_THRESHOLDS
from tailorfed.evaluate.results.evidence import AmountBand, AmountEvidence, Evidence, RiskEvidence
from tailorfed.evaluate.selection import ALONE
from tailorfed.report.charts import INK, line_styles
from tailorfed.report.paper.chart import DOTTED, Series, chart_svg
from tailorfed.report.paper.curves import Decision, calibration_points, decisions
from tailorfed.report.paper.exhibit import Cell, Exhibit, Table, headings_of, in_cells, with_interval
from tailorfed.report.paper.svg import Axis

_DASHED = "5 4"
_HIGHEST_THRESHOLD = 0.9  # of a decision curve
_FEWEST_THRESHOLDS = 3
_Shown = TypeVar("_Shown", RiskEvidence, AmountEvidence)


@dataclass(frozen=True)
class _Line(Generic[_Shown]):
    method: str
    outcome: str
    label: str
    color: str
    evidence: _Shown


def performance_exhibits(evidence: Evidence) -> Iterator[Exhibit]:
    """Yields the exhibits of the events together, and a calibration plot for each outcome of numbers."""
    chosen = evidence.methods[evidence.method]
    if lines := _risk_lines(evidence):
        top = max(max(point.predicted, point.observed.value) for line in lines for point in _points(line))
        span = 0, min(1.15 * top, 1)
        axes = Axis("Predicted risk", *span, is_percent=True), Axis("Observed share", *span, is_percent=True)
        yield _calibration("calibration", "Calibration", lines, *axes)
        yield from (_roc(lines), _precision_recall(lines), _decision_curve(lines))
        if thresholds := _thresholds([line for line in lines if line.method == evidence.method]):
            yield thresholds
    for number, outcome in enumerate(chosen.amounts, start=1 + bool(lines)):
        by_method = {label: of.amounts[outcome] for label, of in evidence.methods.items() if outcome in of.amounts}
        amounts = _lines_of_methods(outcome, by_method)
        values = [value for line in amounts for point in _points(line) for value in _extent(point)]
        axes = Axis.around(f"Predicted {outcome}", values), Axis.around(f"Observed {outcome}", values)
        name = "calibration" if number == 1 else f"calibration-{number}"
        yield _calibration(name, f"Calibration of {outcome}", amounts, *axes)


def method_name(label: str) -> str:
    return "training alone" if label == ALONE else label


def _lines_of_methods(outcome: str, by_method: dict[str, _Shown]) -> list[_Line[_Shown]]:
    styles = line_styles(by_method)
    return [_Line(label, outcome, method_name(label), styles[label]["color"], of) for label, of in by_method.items()]


def _risk_lines(evidence: Evidence) -> list[_Line[RiskEvidence]]:
    """Returns a line for each method or, of several events, one for each event under the chosen method."""
    risks = evidence.methods[evidence.method].risks
    if len(risks) == 1:
        (event,) = risks
        by_method = {label: of.risks[event] for label, of in evidence.methods.items() if event in of.risks}
        return _lines_of_methods(event, by_method)
    styles = line_styles(risks)
    return [_Line(evidence.method, event, event, styles[event]["color"], risk) for event, risk in risks.items()]


def _points(line: _Line) -> list[AmountBand]:
    return calibration_points(line.evidence) if isinstance(line.evidence, RiskEvidence) else line.evidence.bands


def _extent(point: AmountBand) -> list[float]:
    return [point.predicted, *(point.observed.interval or [point.observed.value])]


def _subject(lines: Sequence[_Line]) -> str:
    outcomes = {line.outcome for line in lines}
    return f"“{lines[0].outcome}”" if len(outcomes) == 1 else f"each event, by {lines[0].method}"


def _calibration(name: str, title: str, lines: Sequence[_Line], x_axis: Axis, y_axis: Axis) -> Exhibit:
    series = []
    rows: list[list[Cell]] = []
    for line in lines:
        points = _points(line)
        predicted = [point.predicted for point in points]
        observed = [point.observed for point in points]
        intervals = [estimate.interval for estimate in observed]
        series.append(Series(line.label, predicted, [one.value for one in observed], line.color, intervals=intervals))
        rows += [[line.method, line.outcome, at.rows, at.predicted, *in_cells(at.observed)] for at in points]
    ends = [x_axis.low, x_axis.high]
    series.append(Series("perfect", ends, ends, INK, DOTTED))
    caption = f"What was observed against what was predicted of {_subject(lines)}, in groups, with 95% intervals."
    if lines[0].evidence.slope and len({line.outcome for line in lines}) == 1:
        slope = with_interval(lines[0].evidence.slope, "{:.2f}".format)
        caption += f" The slope of {lines[0].label} is {slope}. Below 1, predictions are too extreme."
    numbers = Table(["method", "outcome", "rows", "predicted", *headings_of("observed")], rows)
    return Exhibit(name, title, caption, numbers, chart_svg(title, series, x_axis, y_axis), is_wide=False)


def _at_thresholds(lines: Sequence[_Line[RiskEvidence]], headings: Sequence[str], series: Sequence[Series]) -> Table:
    """Returns the points of curves that have one for each decision, in order."""
    rows: list[list[Cell]] = [
        [line.method, line.outcome, decision.threshold, x, y]
        for line, one in zip(lines, series, strict=False)
        for decision, x, y in zip(decisions(line.evidence), one.x, one.y, strict=False)
    ]
    return Table(["method", "outcome", "threshold", *headings], rows)


def _roc(lines: Sequence[_Line[RiskEvidence]]) -> Exhibit:
    series = []
    for line in lines:
        points = decisions(line.evidence)
        x = [1 - decision.specificity.value for decision in points]
        y = [decision.sensitivity.value for decision in points]
        series.append(Series(line.label, [*x, 0], [*y, 0], line.color))
    series.append(Series("guessing", [0, 1], [0, 1], INK, DOTTED))
    svg = chart_svg("ROC curve", series, Axis("1 - specificity", 0, 1, True), Axis("Sensitivity", 0, 1, True))
    caption = f"The share of the rows with {_subject(lines)} that a threshold finds, against its share of false alarms."
    numbers = _at_thresholds(lines, ["false_positive_rate", "sensitivity"], series)
    return Exhibit("roc", "ROC curve", caption, numbers, svg, is_wide=False)


def _precision_recall(lines: Sequence[_Line[RiskEvidence]]) -> Exhibit:
    series = []
    for line in lines:
        points = decisions(line.evidence)
        recalls = [decision.sensitivity.value for decision in points]
        series.append(Series(line.label, recalls, [decision.precision.value for decision in points], line.color))
    if len({line.outcome for line in lines}) == 1:
        series.append(Series("guessing", [0, 1], [series[0].y[0]] * 2, INK, DOTTED))
    title = "Precision-recall curve"
    svg = chart_svg(title, series, Axis("Recall (sensitivity)", 0, 1, True), Axis("Precision (PPV)", 0, 1, True))
    caption = f"The share of the flagged rows that have {_subject(lines)}, against the share of those that are found."
    numbers = _at_thresholds(lines, ["recall", "precision"], series)
    return Exhibit("precision-recall", title, caption, numbers, svg, is_wide=False)


def _decision_curve(lines: Sequence[_Line[RiskEvidence]]) -> Exhibit:
    series = []
    rows: list[list[Cell]] = []
    for line in lines:
        points = [decision for decision in decisions(line.evidence) if decision.threshold <= _HIGHEST_THRESHOLD]
        thresholds = [decision.threshold for decision in points]
        series.append(Series(line.label, thresholds, [decision.net_benefit for decision in points], line.color))
        rows += [
            [line.method, line.outcome, at.threshold, at.net_benefit, _treating_all(points[0], at.threshold)]
            for at in points
        ]
    highest = max(max(one.x) for one in series) or _HIGHEST_THRESHOLD
    top = max(max(one.y) for one in series)
    y_axis = Axis("Net benefit", -0.15 * top, 1.05 * top)
    if len({line.outcome for line in lines}) == 1:
        everyone = decisions(lines[0].evidence)[0]
        end = min(highest, (top - y_axis.low) / (1 - y_axis.low))  # where the line leaves the chart
        thresholds = [end * step / 20 for step in range(21)]
        series.append(Series("treat all", thresholds, [_treating_all(everyone, at) for at in thresholds], INK, _DASHED))
    series.append(Series("treat none", [0, highest], [0, 0], INK, DOTTED))
    svg = chart_svg("Decision curve", series, Axis("Threshold of risk", 0, highest, True), y_axis)
    caption = (
        "True positives per row, less the false ones weighed by the threshold's odds. "
        "A model is of use where it lies above treating all and treating none."
    )
    numbers = Table(["method", "outcome", "threshold", "net_benefit", "net_benefit_of_treating_all"], rows)
    return Exhibit("decision-curve", "Decision curve", caption, numbers, svg, is_wide=False)


def _treating_all(everyone: Decision, threshold: float) -> float:
    prevalence = everyone.precision.value
    return prevalence - (1 - prevalence) * threshold / (1 - threshold)


def _thresholds(lines: Sequence[_Line[RiskEvidence]]) -> Exhibit | None:
    shown: list[list[Cell]] = []
    numbers: list[list[Cell]] = []
    for line in lines:
        points = [decision for decision in decisions(line.evidence) if decision.flagged < decision.rows]
        at_round = [decision for decision in points if decision.threshold in ROUND_THRESHOLDS]
        for at in at_round if len(at_round) >= _FEWEST_THRESHOLDS else points:
            shares = at.sensitivity, at.specificity, at.precision, at.negative_predictive_value
            threshold = f"{100 * at.threshold:g}%"
            shown.append(
                [
                    threshold if len(lines) == 1 else f"{line.outcome}, {threshold}",
                    f"{at.flagged:,} ({at.flagged / at.rows:.1%})",
                    *(with_interval(estimate, lambda value: f"{100 * value:.1f}") for estimate in shares),
                    f"{at.net_benefit:z.4f}",
                ]
            )
            counts = at.true_positives, at.false_positives, at.false_negatives, at.true_negatives
            cells = [cell for estimate in shares for cell in in_cells(estimate)]
            numbers.append([line.method, line.outcome, at.threshold, *counts, *cells, at.net_benefit])
    if not shown:
        return None
    counted = ["true_positives", "false_positives", "false_negatives", "true_negatives"]
    of_shares = [heading for name in ("sensitivity", "specificity", "ppv", "npv") for heading in headings_of(name)]
    return Exhibit(
        "thresholds",
        "Thresholds",
        f"What comes of flagging each test row whose risk, by {lines[0].method}, is at least the threshold, with 95% "
        "intervals. A threshold is left out if only a few people lie between it and the next.",
        Table(["method", "outcome", "threshold", *counted, *of_shares, "net_benefit"], numbers),
        shown=Table(
            ["Threshold", "Flagged", "Sensitivity, %", "Specificity, %", "PPV, %", "NPV, %", "Net benefit"], shown
        ),
    )
