"""A diagnosis in sentences, the same in the terminal and on the page."""

from __future__ import annotations

import datetime
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from tailorfed.data.phrases import counted, some_of
from tailorfed.report.wording import visible

SLIGHT = 0.01  # Cohen's small share of variance
LARGE = 0.14  # and his large one
AXES = {"across_clients": "Across clients", "over_time": "Over time"}
ASPECTS = {"inputs": "Inputs, P(x)", "labels": "Labels, P(y)", "concept": "Concept, P(y|x)"}
_NOUNS = {"inputs": "inputs", "labels": "labels", "concept": "concept"}
_LITTLE_OVERLAP = 0.15
_AMPLE_OVERLAP = 0.5
_TELLING = 0.99  # of a column's variance
_FEW_ROWS = 30
_MOST_GROUPS = 12

Findings = dict[str, Any]


@dataclass(frozen=True)
class Statement:
    """What is said of one aspect along one axis."""

    aspect: str
    differs: bool
    verdict: str
    sentences: list[str]


def headline(findings: Findings) -> list[str]:
    """Returns the first sentences: what differs, and what changes."""

    def found(axis: str) -> str:
        return _joined([noun for aspect, noun in _NOUNS.items() if findings[axis][aspect]])

    if len(findings["data"]["clients"]) == 1:
        sentences = ["There is only one client, so there are none to compare."]
    elif found("across_clients"):
        sentences = [f"The clients differ in their {found('across_clients')}."]
    else:
        sentences = ["No lasting difference between the clients was found."]
        if all(detail["explained_by"] is None for detail in findings["details"]["across_clients"].values()):
            sentences = ["No difference between the clients was found."]
    if "over_time" in findings:
        changing = found("over_time")
        verb = "changes" if changing == "concept" else "change"
        change = f"Over time, the {changing} {verb}."
        sentences.append(change if changing else "No change over time was found.")
    return sentences


def statements(findings: Findings, axis: str) -> list[Statement]:
    """Returns a statement for each aspect, across clients or over time."""
    return [_statement(findings, axis, aspect) for aspect in ASPECTS]


def _statement(findings: Findings, axis: str, aspect: str) -> Statement:
    detail = findings["details"][axis][aspect]
    differs = findings[axis][aspect]
    timed = axis == "over_time"
    units = "periods" if timed else "clients"
    sentences = []
    verdict = "no change found" if timed else "no difference found"
    if differs:
        size = detail["size"]
        verdict = f"{_degree(size)} {'change' if timed else 'difference'}"
        sentences = [_how_much(aspect, size, timed), *_where(detail), *_who(findings, detail, timed)]
    if detail["explained_by"] == "time":
        verdict = "only in passing"
        sentences.append("No difference shows at the start or at the end, only while the clients change.")
    elif detail["explained_by"] == "labels" and differs:
        sentences.append(f"This follows from the labels: rows with the same label look alike in all {units}.")
    elif detail["explained_by"] == "labels":
        sentences.append("Beyond what the labels' shares bring, the same inputs mean the same.")
    elif detail["explained_by"] == "inputs":
        sentences.append(f"Once the {units}' own offsets and scales are taken out, the same inputs mean the same.")
    elif aspect == "concept" and not differs and concept_unknown(detail):
        verdict = "cannot be told"
    if aspect == "concept" and detail["explained_by"] in (None, "time"):
        sentences += _where_comparable(detail)
    if verdict == "cannot be told" and not timed:
        sentences += _telling_columns(findings["details"][axis]["inputs"])
    return Statement(aspect, differs, verdict, sentences)


def _degree(size: float) -> str:
    if size < SLIGHT:
        return "slight"
    return "moderate" if size < LARGE else "large"


def concept_unknown(detail: dict[str, Any]) -> bool:
    """Returns whether the inputs overlap too little for concepts to be compared."""
    return detail["explained_by"] is None and (detail["overlap"] < _LITTLE_OVERLAP or detail["islands"] > 1)


def _where_comparable(detail: dict[str, Any]) -> list[str]:
    only = "Concepts can be compared only where inputs overlap"
    if detail["islands"] > 1 and detail["overlap"] >= _LITTLE_OVERLAP:
        return [f"{only}, and the clients fall into {detail['islands']} sets that hardly do."]
    if detail["overlap"] < _AMPLE_OVERLAP:
        return [f"{only}: in {_percent(detail['overlap'])} of the rows."]
    return []


def _telling_columns(inputs: dict[str, Any]) -> list[str]:
    names = [column["name"] for column in inputs.get("columns", ()) if column["size"] >= _TELLING]
    return [f"If {some_of(names)} only names the client, give it as --client or --drop it."] if names else []


def _how_much(aspect: str, size: float, timed: bool) -> str:
    cause = "Time" if timed else "The client"
    if aspect == "concept":
        model = "a client's model for all times" if timed else "one model for all"
        return f"{cause} explains {_percent(size)} of the errors of {model}."
    return f"{cause} explains {'up to ' if size >= 0.001 else ''}{_percent(size)} of the variation."


def _where(detail: dict[str, Any]) -> list[str]:
    for key, least in (("columns", 1), ("classes", 3)):
        if len(detail.get(key, ())) >= least:
            named = [f"{entry['name']!r} ({_percent(entry['size'])})" for entry in detail[key][:4]]
            return [f"{key.capitalize()}: {', '.join(named)}{' and more' if len(detail[key]) > 4 else ''}."]
    return []


def _who(findings: Findings, detail: dict[str, Any], timed: bool) -> list[str]:
    names = [client["name"] for client in detail["clients"]]
    everyone = len(findings["data"]["clients"])
    sentences = []
    if findings.get("withheld"):
        if names:
            sentences.append(f"Seen most in {_joined([repr(name) for name in names[:3]])}.")
    elif not names and everyone > 1:
        sentences.append("It shows in the clients together, and in none alone.")
    elif everyone > 2 or (timed and everyone > 1):
        share = f"all {everyone:,}" if len(names) == everyone else f"{len(names):,} of {everyone:,}"
        lead = f"Seen in {share} clients{', most in' if len(names) > 3 else ':'}"
        sentences.append(f"{lead} {_joined([repr(name) for name in names[:3]])}.")
    if timed:
        sentences.append(f"Before and after differ most at {moment(findings, detail['around'])}.")
        if detail["uneven"]:
            sentences.append("The clients do not all change alike, or not at once.")
    return sentences


def has_clear_groups(findings: Findings) -> bool:
    """Returns whether the groups are clear, and few enough to list."""
    aspect = findings["grouped_by"]
    clear = aspect is not None and findings["details"]["across_clients"][aspect]["clear_groups"]
    return clear and len(findings["groups"]) <= _MOST_GROUPS


def groups_sentence(findings: Findings) -> str | None:
    """Returns a sentence on the groups, or None where nothing differs."""
    if findings["grouped_by"] is None:
        return None
    noun = _NOUNS[findings["grouped_by"]]
    if not has_clear_groups(findings):
        return f"By their {noun} the clients form no clear groups."
    return f"By their {noun} the clients form {counted(len(findings['groups']), 'group')}."


def cautions(findings: Findings) -> list[str]:
    """Returns advice on drift, and on clients that are too small to judge."""
    drift = findings.get("over_time", {})
    sentences = []
    if drift.get("concept"):
        sentences.append("Old labels mislead once the concept has changed: train on recent rows, and train again.")
    elif drift and findings["details"]["over_time"]["concept"]["explained_by"] == "inputs":
        sentences.append("The inputs' offsets or scales drift: standardize them over a recent stretch of time.")
    elif any(drift.values()) and not concept_unknown(findings["details"]["over_time"]["concept"]):
        sentences.append("Nothing shows that old rows mislead: keep them, and add new ones as they come.")
    if any(drift.values()):
        sentences.append("Give tailorfed run the same --time, so that it scores on the latest rows.")
        sentences.append("To adapt as the rows come, use tailorfed stream.")
    usual = median(findings["data"]["sizes"])
    if usual < _FEW_ROWS:
        sentences.append(f"The typical client has {counted(int(usual), 'row')}, so only large differences can show.")
    return sentences


def moment(findings: Findings, time: float) -> str:
    """Writes a time as the user's column has it: as a date or as a number."""
    if not findings["data"]["dated"] or not -6e10 < time < 2.5e11:  # the years that a date can have
        return f"{time:.10g}"
    when = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(time))
    return when.isoformat(" ").removesuffix(":00").removesuffix(" 00:00")


def diagnosis_text(findings: Findings) -> str:
    """Returns the whole diagnosis, wrapped for the terminal."""
    width = min(110, max(40, shutil.get_terminal_size().columns))

    def wrapped(text: str, indent: int = 0, hanging: int = 0) -> str:
        first = " " * indent
        later = " " * (indent + hanging)
        return textwrap.fill(
            visible(text), width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )

    blocks = [[wrapped(" ".join(headline(findings)))]]
    for axis in findings["details"]:
        blocks.append([AXES[axis]])
        for statement in statements(findings, axis):
            blocks[-1].append(f"  {ASPECTS[statement.aspect]}: {statement.verdict}")
            if statement.sentences:
                blocks[-1].append(wrapped(" ".join(statement.sentences), 4))
    if sentence := groups_sentence(findings):
        listed = findings["groups"] if has_clear_groups(findings) else []
        blocks.append([sentence, *(wrapped(f"{at + 1}. {some_of(group, 8)}", 2, 3) for at, group in enumerate(listed))])
    blocks.append(
        ["Methods to try", *(wrapped(f"{each['name']}: {each['why']}", 2, 2) for each in findings["methods"])]
    )
    if remarks := cautions(findings):
        blocks.append([wrapped(" ".join(remarks))])
    return "\n\n".join("\n".join(block) for block in blocks)


def _percent(share: float) -> str:
    if share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
