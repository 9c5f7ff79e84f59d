"""What a member reads before it accepts: the task, and all that will leave its machine."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tailorfed.core.method import Method
from tailorfed.core.settings import plain_value
from tailorfed.core.uplink import Each
from tailorfed.data.options import flag
from tailorfed.data.sites import SiteData
from tailorfed.data.sites.consent import describe_profile
from tailorfed.errors import InputError
from tailorfed.evaluate.metrics import choose_metric
from tailorfed.evaluate.tallies import describe_tally
from tailorfed.evaluate.team_results import describe_site_scores
from tailorfed.experiment.defaults import settle
from tailorfed.methods.augmented import FIELD, Augmentation, Augmented
from tailorfed.methods.catalogue import describe
from tailorfed.network.membership import Membership
from tailorfed.network.task import OPEN_ENDED, Task
from tailorfed.report.protection import outside_the_protection, protections
from tailorfed.report.wording import visible

_WIDEST = 100
_UNPROTECTED = "  None. The coordinator sees each update, no noise is added, and a bad member can spoil the models."
_HIDDEN = {"secure_sum": "under masks, which come off the members' sum alone", "encrypt": "encrypted"}


def consent_lines(
    draft: Membership, task: Task, methods: Mapping[str, Method], site: SiteData, offloads: list[str], disclosure: Path
) -> list[str]:
    offer = draft.offer
    given = [
        f"{flag(name)} {value}".removesuffix(" True")
        for name, value in (task.data | task.training).items()
        if value != OPEN_ENDED
    ]
    place = (
        f"at {draft.address.url}" if offer.edge is None else f"through its edge {offer.edge!r} at {draft.address.url}"
    )
    lines = [f"The team {offer.team!r} invites you as {offer.name!r}, {place}."]
    lines += [f"  {line}" for line in task.about.splitlines()]
    lines += ["", "The task", f"  Model: {task.client_model.get(offer.name, task.model)}"]
    lines.append(f"  Rounds: {_rounds(task)}")
    for label, method in methods.items():
        shown = f" ({changed})" if (changed := _changed_settings(_alone(method))) else ""
        lines.append(f"  Method {label}{shown}: {describe(type(_alone(method)))['summary']}")
    lines += [f"  Options: {' '.join(given)}"] if given else []
    if task.stream is not None:
        lines.append(f"  A stream: each round takes up to {task.stream['period']:,} new rows, as your file grows.")
    told = task.settings().protection_told()
    lines += ["", "Protections", *([f"  {name}. {words}" for name, words in protections(told)] or [_UNPROTECTED])]
    if outside := outside_the_protection(told, is_team=True):
        lines += ["  Only updates take that path. These are not covered:", *(f"    {line}" for line in outside)]
    lines += ["", "Your file", *(f"  {note}" for note in site.notes), *(f"  Warning: {own}" for own in site.warnings)]

    lines += ["", "What leaves this machine", f"  Once, when you accept (in full in {disclosure}):"]
    lines += [f"    {line}" for line in describe_profile(site.profile)]
    lines += ["  Once, at the start:", "    One number for how large your encoded inputs are, to choose a step size."]
    lines += ["  In every round:"]
    lines += [f"    {label}: {_sent_by(method, told)}" for label, method in methods.items()]
    lines += [f"    {line}" for line in offloads]
    metric, *others = _possible_metrics(task, site)
    if stream := task.stream_settings():
        lines += ["    Whether you have new rows. Alarms, and the rows that remedies keep, stay in your folder."]
    else:
        lines += [f"    For each method, of your validation rows: {describe_tally(metric)}."]
    lines += ["    If a method fails here, the error's message."]
    lines += ["  At the end:", f"    {describe_site_scores(metric)}"]
    if stream:
        lines += ["    A stream has no validation rows, and its test rows are the last 1,000 that you predicted."]
    if others:
        lines += ["  If the members' targets make it a regression, those sums are of squared and absolute errors."]
    seers = "The coordinator sees" if offer.edge is None else f"The coordinator and the edge {offer.edge!r} see"
    seen = "this, but for your own updates" if told.keys() & _HIDDEN else "this"
    lines += [
        "",
        f"{seers} {seen}. TLS hides it from everyone else, but weights can reveal something of the rows that trained "
        "them. Other members see the team's columns, category names and scales, and models that yours has gone into.",
        "The coordinator sees your network address."
        if offer.edge is None
        else "You connect only to the edge. It sees your network address and holds your credential, so it could act "
        "as you.",
    ]
    return [part for line in lines for part in _wrapped(line)]


def _wrapped(line: str) -> list[str]:
    """Paths and addresses stay whole."""
    width, indent = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST), len(line) - len(line.lstrip(" "))
    hanging = " " * (indent and indent + 2)
    parts = textwrap.wrap(
        visible(line), width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
    return parts or [""]


def _rounds(task: Task) -> str:
    settings = task.settings()
    if settings.rounds == OPEN_ENDED:
        return "until the initiator stops the team"
    if settings.rounds:
        return f"{min(settings.rounds, settings.dp_rounds or settings.rounds):,}"
    smallest = settle(settings.model_copy(update={"metric": None}), "classification", np.ones(1), lambda _: None)
    return f"at most {smallest.rounds:,}; how many follows from the members' row counts"


def _changed_settings(method: Method) -> str:
    defaults = {field.name: plain_value(field.default) for field in fields(method)}
    return ", ".join(f"{name}={value}" for name, value in method.settings().items() if value != defaults[name])


def _alone(method: Method) -> Method:
    return method.method if isinstance(method, Augmented) else method


def _sent_by(method: Method, told: Mapping[str, Any]) -> str:
    if isinstance(method, Augmented | Augmentation):
        above, augmentation = method.parts()
        rows = f" RAW ROWS: {augmentation.sends}." if FIELD in method.uplink else ""
        return _sent_by(above, told) + rows
    if not method.uplink:
        return "nothing but its scores."
    for key in told.keys() & _HIDDEN:
        return f"{_what(method)}. It leaves only {_HIDDEN[key]}."
    is_kept = any(isinstance(rule, Each) for rule in method.uplink.values())
    use = "keeps this, and compares it" if is_kept else "combines this"
    return f"{'RAW ROWS: ' * method.sends_samples}{_what(method)}. The coordinator {use} with the other members'."


def _what(method: Method) -> str:
    """A method that replies otherwise than FedAvg says so itself. If it does not, all that is known is its fields."""
    kind = type(method)
    if kind.sends != Method.sends or kind.uplink is Method.uplink:
        return method.sends
    return f"what its code puts into {', '.join(map(repr, method.uplink))}"


def _possible_metrics(task: Task, site: SiteData) -> list[str]:
    """Whether the team will classify may depend on the other members' files."""
    asked, kinds = task.settings().metric, site.possible_tasks
    found = []
    for one in kinds:
        with suppress(InputError):
            found.append(choose_metric(asked, one))
    if not found:
        choose_metric(asked, kinds[0])
    return found
