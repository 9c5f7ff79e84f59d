"""What `tailorfed evaluate` prints."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from tailorfed.evaluate.results.evaluation import Evaluation
from tailorfed.evaluate.results.task_info import TaskInfo
from tailorfed.report.terminal_table import Cell, print_table
from tailorfed.report.wording import Units, counted, visible

_MOST_CLIENTS = 40
_AGAINST_ALONE = {
    "better": "That is better than training alone",
    "worse": "That is worse than training alone",
    "within_noise": "The difference from training alone is within the noise",
}


def print_evaluation(evaluation: Evaluation, task: TaskInfo, console: Console) -> None:
    """Prints the scores in every metric, each client's, and a sentence."""
    units = {
        name: Units.for_scores(task.metrics[name], [summary.pooled]) for name, summary in evaluation.metrics.items()
    }
    has_several = len(evaluation.clients) > 1
    rows = []
    for name, summary in evaluation.metrics.items():
        row: dict[str, Cell] = {"metric": visible(units[name].label), "all rows": units[name].score(summary.pooled)}
        if has_several:
            row["client\nmean"] = units[name].score(summary.mean)
            row["worst\ntenth"] = units[name].score(summary.worst_tenth)
        rows.append(row)
    print_table(console, f"{evaluation.method} on {counted(evaluation.rows, 'row')}", rows, spare=())
    if has_several:
        _print_clients(evaluation, units[evaluation.metric], console)
    console.print()
    console.print(Text(visible(_sentences(evaluation, units[evaluation.metric])), "bold"))


def _print_clients(evaluation: Evaluation, units: Units, console: Console) -> None:
    rows = []
    for name, score in list(evaluation.clients.items())[:_MOST_CLIENTS]:
        row: dict[str, Cell] = {
            "client": visible(name),
            "rows": f"{score.n_test:,}",
            "score": units.score(score.test),
            "95% interval": units.score_interval(score.test_interval),
        }
        if evaluation.gain is not None:
            row["gain over\nalone"] = units.gain(score.gain)
        rows.append(row)
    title = f"Each client's {units.label}"
    if len(rows) < len(evaluation.clients):
        title += f": the first {len(rows)} of {len(evaluation.clients):,} (--json has all)"
    print_table(console, title, rows, spare=("rows",))


def _sentences(evaluation: Evaluation, units: Units) -> str:
    test = evaluation.test
    if test.pooled is None:
        return f"These rows give no {units.label}: they are too few, or all have the same outcome."
    interval = f" (95% interval {units.score_interval(test.interval)})" if test.interval else ""
    sentences = f"On these rows the {units.label} of {evaluation.method} is {units.score(test.pooled)}{interval}."
    gain = evaluation.gain
    if gain is not None and gain.verdict in _AGAINST_ALONE:
        sentences += f" {_AGAINST_ALONE[gain.verdict]}: {units.gain(gain.pooled)} ({units.interval(gain.interval)})."
    if evaluation.interval_coverage is not None:
        sentences += f" {evaluation.interval_coverage:.0%} of the rows lie in their 90% prediction intervals."
    return sentences
