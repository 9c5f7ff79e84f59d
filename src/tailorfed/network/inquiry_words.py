"""What members and the initiator read about an inquiry."""

from __future__ import annotations

import time
from typing import Any

from tailorfed.data.phrases import listed
from tailorfed.network.inquiries import Told
from tailorfed.report.wording import visible

_ASPECTS = ("inputs", "labels", "concept")


def what_is_sent(kind: str, fewest: int, keeps_scores: bool) -> tuple[str, str]:
    """Returns what a member sends only in totals, and what it tells openly."""
    takes_part = "whether you can take part"
    if kind == "evaluate":
        if keeps_scores:
            return "nothing.", "that you keep your scores."
        rows = f"people who came after that training or, if those are fewer than {fewest}, on your test rows"
        return (
            f"sums of each method's errors on {rows}.",
            f"{takes_part}, which of the two it is, and each score, rounded.",
        )
    in_totals = (
        "how many people your training rows have, sums of their inputs and labels and of the squares, and the "
        f"gradients of a small model. A value that fewer than {fewest} of them have is left out."
    )
    if keeps_scores:
        return in_totals, f"{takes_part}."
    verdicts = "whether your inputs, labels and concept differ from the others', roughly how much, and in which columns"
    return in_totals, f"{takes_part}, and {verdicts}."


def own_answer(told: Told | None) -> str:
    """Returns what a member is shown once an inquiry is over."""
    if told is not None and told.reason:
        return f"You took no part: {told.reason.replace('its', 'your').replace('keeps', 'you keep')}."
    if told is not None and told.findings:
        return f"Compared with the other members: {_findings(told.findings.model_dump())}."
    if told is not None and told.scores:
        return f"Your scores: {_scores(told.model_dump())}."
    return "It ended without your answer."


def result_lines(result: dict[str, Any]) -> list[str]:
    """Returns the initiator's view of an inquiry that is over."""
    date = time.strftime("%Y-%m-%d", time.gmtime(result["time"]))
    members = result["members"]
    width = max(map(len, members), default=0)
    if result["kind"] == "evaluate":
        lines = [f"The models of training {result['training']}, scored on {date} by {result['metric']}."]
        describe = _scores
    else:
        differing = [aspect for aspect in _ASPECTS if result["across_clients"][aspect]]
        verdict = f"differ in their {', '.join(differing)}" if differing else "differ by no more than chance"
        lines = [f"On {date}, the members that told their findings {verdict}."]
        describe = _findings
    for name, answer in members.items():
        words = f"no answer: {answer['reason']}" if answer["reason"] else describe(answer)
        lines.append(f"  {name:<{width}}  {words}")
    if result.get("pooled"):
        lines.append(f"Together, on {result['rows']:,} rows: {_listed_scores(result['pooled'])}.")
    if any(answer.get("inputs") and answer.get("concept") for answer in members.values()):
        lines.append("Where the inputs differ too, one complicated relation can look like several concepts.")
    return list(map(visible, lines))


def _scores(told: dict[str, Any]) -> str:
    return f"{_listed_scores(told['scores'])}, on {'new people' if told['are_new'] else 'the test rows'}"


def _listed_scores(scores: dict[str, float | None]) -> str:
    return ", ".join(f"{label} {'undefined' if score is None else f'{score:.3g}'}" for label, score in scores.items())


def _findings(told: dict[str, Any]) -> str:
    parts = []
    if inputs := told["inputs"]:
        columns = f" in {listed(inputs['columns'])}" if inputs["columns"] else ""
        parts.append(f"other inputs{columns} (up to {inputs['size']:g} standard deviations)")
    if labels := told["labels"]:
        parts.append(f"other labels ({labels['size']:g} standard deviations)")
    if concept := told["concept"]:
        what = "another level of the label for the same inputs" if concept["only_level"] else "another concept"
        parts.append(f"{what} ({concept['size']:.0%} of a shared model's errors)")
    return "; ".join(parts) or "no difference beyond chance"
