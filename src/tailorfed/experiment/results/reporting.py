"""A run folder's results and report. Neither needs PyTorch."""

from __future__ import annotations

import datetime
import tomllib
from typing import Any

from tailorfed.errors import InputError
from tailorfed.evaluate.results.build import FORMAT
from tailorfed.evaluate.stream_results import StreamResults
from tailorfed.report.page import render_report
from tailorfed.report.stream_page import render_stream
from tailorfed.store.files import damaged, read_json, write_atomically
from tailorfed.store.outcomes import load_outcome
from tailorfed.store.run_folder import RunFolder


def read_results(folder: RunFolder) -> dict[str, Any]:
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
    """Whether no model has changed since these results. Earlier versions extended a run in place, and could fail."""
    labels = list(results["methods"])
    for label in labels:
        outcome = load_outcome(folder.method(labels, label).outcome)
        if outcome is None or (outcome.error is None and outcome.rounds != results["run"]["rounds"]):
            return False
    return True


def write_report(folder: RunFolder, results: dict[str, Any]) -> None:
    if "date" not in results and folder.results.exists():  # a report is as old as its results
        results = results | {"date": datetime.date.fromtimestamp(folder.results.stat().st_mtime).isoformat()}
    if "stream" in results:
        write_atomically(folder.report, render_stream(StreamResults.model_validate(results)))
        return
    labels = list(results["methods"])
    outcomes = {label: load_outcome(folder.method(labels, label).outcome) for label in labels}
    pictures = {label: outcome.pictures for label, outcome in outcomes.items() if outcome and outcome.pictures}
    write_atomically(folder.report, render_report(results, pictures))
