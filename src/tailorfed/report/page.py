"""report.html: one file that needs no network."""

from __future__ import annotations

import base64
import datetime
import hashlib
import json
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tailorfed.evaluate.metrics import METRICS
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics.chance import LIKELY
from tailorfed.evaluate.statistics.gains import FEWEST_FOR_INTERVAL
from tailorfed.report import wording
from tailorfed.report.headline import no_better_than_naive
from tailorfed.report.sections.client_diagnostics import galleries, number_panels, shown_numbers
from tailorfed.report.sections.clients import client_columns
from tailorfed.report.sections.collaboration import collaboration_panel
from tailorfed.report.sections.costs import cost_panels, cost_rows
from tailorfed.report.sections.curves import curve_panels
from tailorfed.report.sections.differences import difference_panels
from tailorfed.report.sections.protection import protections
from tailorfed.report.sections.search import MOST_LISTED, searches
from tailorfed.report.sections.trials import attack_trials, new_client_trial, trial_panel
from tailorfed.report.verdict import verdict_sentences
from tailorfed.tasks import find_task


def render_report(results: dict[str, Any], pictures: dict[str, dict[str, np.ndarray]]) -> str:
    """`pictures` are by method, then by name; those that the report does not know are passed over."""
    clients = results["data"]["clients"]
    collaborations = [
        collaboration_panel(name, pictures[name]["collaboration"], clients)
        for name in results["ranking"]
        if "collaboration" in pictures.get(name, {}) and len(clients) > 1
    ]
    panels = {"curve": curve_panels(results), "difference": difference_panels(results), "collaboration": collaborations}
    panels["cost"] = cost_panels(results)
    newcomers = new_client_trial(results)
    attacks = attack_trials(results)
    panels["newcomers"] = [trial_panel(newcomers, wording.Units.of(results))] if newcomers else []
    panels["attack"] = [trial_panel(trial, wording.Units.of(results)) for trial in attacks]
    panels["number"] = number_panels(results)
    figures = {f"{kind}-{i}": panel.figure for kind, group in panels.items() for i, panel in enumerate(group)}
    columns = client_columns(results)
    run = dict(results["run"])
    featured = wording.featured_method(results)
    run.pop("team", None)  # the header names it
    return render_page(
        "report.html",
        {"figures": figures, "clients": columns},
        results=results,
        date=results.get("date"),
        methods=results["methods"],
        title=run.pop("title", None) or f"Predicting {results['data']['target']}",
        notes=list(dict.fromkeys([*results["notes"], *_sentences(run.pop("notes", None))])),
        run=run,
        sentences=verdict_sentences(results),
        featured=featured,
        audience=wording.Audience.of(results),
        compared=ALONE in results["ranking"] and featured != ALONE,
        listed=len(columns["names"]) if columns else 0,
        metric=METRICS[results["metric"]],
        units=wording.Units.of(results),
        all_units={name: wording.Units.of(results, name) for name in _stored_metrics(results)},
        naive=results.get("naive"),
        naive_answer=wording.naive_answer(results),
        useless=no_better_than_naive(results),
        place=_GainScale(results),
        panels=panels,
        costs=cost_rows(results),
        newcomers=newcomers,
        attacks=attacks,
        searches=searches(results),
        protections=protections(results.get("protection", {})),
        numbers=shown_numbers(results),
        galleries=galleries(results, pictures),
    )


def _stored_metrics(results: dict[str, Any]) -> list[str]:
    """Those that some method has a score in. Results of the first release have fewer."""
    stored = [results["methods"][name]["metrics"] for name in results["ranking"]]
    names = [metric.name for metric in find_task(results["data"]["task"]).metrics]
    return [name for name in names if any(own.get(name, {}).get("pooled") is not None for own in stored)]


def render_page(template: str, payload: dict[str, Any], /, date: str | None = None, **values: Any) -> str:
    """A template that extends frame.html. `payload` is what report.js draws."""
    scripts = [_read("plotly", "package_data/plotly.min.js"), _read("tailorfed.report", "assets/report.js")]
    return (
        _environment()
        .get_template(template)
        .render(
            **values,
            date=date or datetime.date.today().isoformat(),
            payload=_script_safe_json(payload),
            style=Markup(_read("tailorfed.report", "assets/report.css")),
            scripts=[Markup(script) for script in scripts],
            script_hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        )
    )


class _GainScale:
    """Places a pooled gain along a bar that spans zero and every method's interval, in percent of its width."""

    def __init__(self, results: dict[str, Any]) -> None:
        gains = [results["methods"][name]["gain"] for name in results["ranking"]]
        ends = [0, *(end for gain in gains if gain for end in gain["interval"] or ())]
        self.low = min(ends)
        self.span = max(ends) - min(ends) or 1

    def __call__(self, gain: float) -> float:
        return round(100 * (gain - self.low) / self.span, 2)


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tailorfed.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.visible(value) if type(value) is str else value,
    )
    environment.globals.update(
        ALONE=ALONE,
        FEWEST_PEOPLE=FEWEST_FOR_INTERVAL,
        LIKELY=LIKELY,
        MOST_BLENDS=MOST_LISTED,
        VERDICT_WORDS=wording.VERDICT_WORDS,
        chance=wording.chance,
        counted=wording.counted,
        flattened=_flattened,
        gaining_and_losing=wording.gaining_and_losing,
        client_verdict=wording.client_verdict,
        p_value=wording.p_value,
        traffic=wording.traffic,
    )
    environment.filters.update(thousands="{:,}".format, one_line=wording.one_line)
    return environment


def _read(package: str, path: str) -> str:
    return resources.files(package).joinpath(path).read_text(encoding="utf-8")


def _script_safe_json(value: Any) -> Markup:
    """Only `<` can end a script element, or start a comment that hides its end."""
    return Markup(json.dumps(value, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c"))


def _sentences(notes: Any) -> list[str]:
    return [str(note) for note in (notes if isinstance(notes, list) else [notes]) if note]


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as dotted names and their values, without those that are not set."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            items = value if isinstance(value, list) else [value]
            yield prefix + key, ", ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
