"""A run folder's results and report. Neither needs PyTorch."""

from __future__ import annotations

import datetime
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from tailorfed.errors import InputError
from tailorfed.evaluate.results.model import FORMAT, Results
from tailorfed.evaluate.stream_results import StreamResults
from tailorfed.report.page import render_report
from tailorfed.report.paper.exhibits import left_out_exhibits, paper_exhibits, save_exhibits, time_to_event_exhibits
from tailorfed.report.stream_page import render_stream
from tailorfed.store.files import damaged, read_json, write_atomically
from tailorfed.store.outcomes import load_outcome
from tailorfed.store.run_folder import RunFolder

Model = TypeVar("Model", Results, StreamResults)


def read_results(folder: RunFolder) -> dict[str, Any]:
    """Returns the contents of results.json, as they are stored. Raises `InputError` if the run is not finished."""
    folder.read_manifest()
    try:
        rounds = tomllib.loads(folder.settings.read_text(encoding="utf-8")).get("rounds")
    except (OSError, ValueError) as error:
        raise damaged(folder.settings, error) from None
    results = read_json(folder.results, FORMAT, ["run", "methods"]) if folder.results.exists() else None
    if results is None or (results["run"]["rounds"] != rounds and not _has_models_of(folder, results)):
        raise InputError(f"The run in {folder.path} is not finished. Finish it with `tailorfed resume {folder.path}`.")
    return results


def _has_models_of(folder: RunFolder, results: dict[str, Any]) -> bool:
    """Returns whether no model is newer than these results, as after a failed extension of a run of format 1."""
    labels = list(results["methods"])
    for label in labels:
        outcome = load_outcome(folder.method(labels, label).outcome)
        if outcome is None or (outcome.error is None and outcome.rounds != results["run"]["rounds"]):
            return False
    return True


def parse_results(kind: type[Model], stored: dict[str, Any], folder: RunFolder) -> Model:
    """Returns what `read_results` gave as typed results: `Results`, or `StreamResults`."""
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(folder.results, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def load_results(folder: RunFolder) -> Results | StreamResults:
    """Returns the typed results of a finished run or of a stream."""
    stored = read_results(folder)
    if "date" not in stored:  # a report is as old as its results
        stored["date"] = datetime.date.fromtimestamp(folder.results.stat().st_mtime).isoformat()
    if "stream" in stored:
        return parse_results(StreamResults, stored, folder)
    return parse_results(Results, stored, folder)


def save_figures(results: Results | StreamResults, folder: Path) -> list[Path]:
    """Writes the figures and tables for a paper, and returns the files."""
    if isinstance(results, StreamResults):
        return save_exhibits([], folder)
    return save_exhibits(
        [*paper_exhibits(results), *time_to_event_exhibits(results), *left_out_exhibits(results)], folder
    )


def write_report(folder: RunFolder, results: Results | StreamResults) -> None:
    """Writes report.html."""
    if isinstance(results, StreamResults):
        write_atomically(folder.report, render_stream(results))
        return
    labels = list(results.methods)
    outcomes = {label: load_outcome(folder.method(labels, label).outcome) for label in labels}
    pictures = {label: outcome.pictures for label, outcome in outcomes.items() if outcome and outcome.pictures}
    write_atomically(folder.report, render_report(results, pictures))
