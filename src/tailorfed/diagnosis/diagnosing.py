"""`tailorfed.diagnose`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailorfed.data.dataset import Dataset
from tailorfed.data.names.spelling import name_words
from tailorfed.data.phrases import some_of
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.data.split.choice import are_clients_people
from tailorfed.data.streams.cyclic_time import cycle_warnings
from tailorfed.diagnosis.advice import suited_methods
from tailorfed.diagnosis.client.inputs import flattening_for
from tailorfed.diagnosis.client.simulation import make_clients, refuse_few_rows
from tailorfed.diagnosis.server.extent import Names
from tailorfed.diagnosis.server.findings import findings_of
from tailorfed.diagnosis.server.survey import survey
from tailorfed.diagnosis.small_clients import withhold_clients
from tailorfed.errors import InputError
from tailorfed.option_names import python_api
from tailorfed.report.diagnosis.sentences import concept_unknown, diagnosis_text
from tailorfed.store.files import write_atomically

_CALENDAR_WORDS = {"year", "quarter", "month", "week", "day", "date", "timestamp"}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """How some data differs. Printing it gives the words, and `findings` is what `--json` prints."""

    findings: dict[str, Any]

    @property
    def across_clients(self) -> dict[str, bool]:
        """Whether the `inputs`, the `labels` and the `concept` differ."""
        return self.findings["across_clients"]

    @property
    def over_time(self) -> dict[str, bool] | None:
        """Whether each of the three changes over time, or None for data without a time."""
        return self.findings.get("over_time")

    @property
    def groups(self) -> list[list[str]]:
        """The clients in groups that are alike."""
        return self.findings["groups"]

    @property
    def methods(self) -> list[str]:
        """The names of the methods that suit the data, as `tailorfed.run` takes them."""
        return [method["name"] for method in self.findings["methods"]]

    def write_page(self, path: str | os.PathLike[str]) -> Path:
        """Writes the words and pictures as one HTML file that needs no network."""
        from tailorfed.report.diagnosis.page import render_diagnosis

        place = page_path(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(place, render_diagnosis(self.findings))
        return place

    def __repr__(self) -> str:
        return diagnosis_text(self.findings)


def page_path(path: str | os.PathLike[str]) -> Path:
    """Returns where the page goes. A name without .html is a folder, so that a slip cannot overwrite the data."""
    place = Path(path)
    place = place if place.suffix.lower() in (".html", ".htm") and not place.is_dir() else place / "diagnosis.html"
    if blocking := next((folder for folder in place.parents if folder.is_file()), None):
        raise InputError(
            f"The page cannot be written under {blocking}, which is a file. Name an .html file or a folder."
        )
    return place


@python_api
def diagnose(data: Dataset, *, show_small_clients: bool = False) -> Diagnosis:
    """Finds whether inputs, label shares and the concept differ across clients and, if it has a `time`, over time.

    Args:
        data: What `tailorfed.load` returned.
        show_small_clients: Also give the figures of clients with fewer than 5 people.

    Raises:
        InputError: There are too few rows, or too short a time, to judge.

    Examples:
        >>> import tailorfed
        >>> made_up = tailorfed.scenario(across_clients="concept", over_time="nothing", clients=4, rows=200)
        >>> tailorfed.diagnose(made_up.load()).across_clients["concept"]
        True
    """
    if not isinstance(data, Dataset):
        raise InputError(f"diagnose takes what tailorfed.load returns, not a {type(data).__name__}. Load it first.")
    refuse_few_rows(data._examples)
    examples, owners, encoding = data._whole()
    target = examples.target
    flattening = flattening_for(encoding)
    timed = examples.time is not None
    time_name = (data.options.time or "time") if timed else None
    by_name, notes = make_clients(examples, owners, encoding, flattening, time_name)
    clients = list(by_name.values())
    sizes = dict(zip(data.clients, owners.sizes.tolist(), strict=True))
    if timed and examples.splitter:
        notes.append("Times are the places of windows among all samples.")

    answers = survey(clients, len(target.classes), bool(flattening.inputs), timed)
    names = Names(list(by_name), flattening.inputs, flattening.columns, target.name, target.classes)
    findings = {"format": 1} | findings_of(answers, clients, names)
    findings["data"] = {
        "clients": list(by_name),
        "sizes": [sizes[name] for name in by_name],
        "task": target.task,
        "target": target.name,
        "time": time_name,
        "dated": examples.dated,
    }
    findings["methods"] = suited_methods(findings)
    findings["notes"] = [*examples.notes, *encoding.notes, *notes]
    if not show_small_clients:
        is_person = are_clients_people(examples)
        small = {name for name, client in by_name.items() if is_person or client.rows < FEWEST_PEOPLE}
        withhold_clients(findings, small)
    warnings = [*examples.warnings, *encoding.warnings]
    if examples.time is not None:
        warnings += cycle_warnings(time_name, owners.index, examples.time)
        warnings += _calendar_warnings(findings, flattening.columns)
    return Diagnosis(findings | {"warnings": warnings})


def _calendar_warnings(findings: dict[str, Any], columns: Iterable[str]) -> list[str]:
    named = [name for name in dict.fromkeys(columns) if not _CALENDAR_WORDS.isdisjoint(name_words(name))]
    if not named or not concept_unknown(findings["details"]["over_time"]["concept"]):
        return []
    return [f"Columns that only tell the time hide a change of concept. Consider --drop for {some_of(named)}."]
