"""Suggests the methods that suit what a diagnosis found."""

from __future__ import annotations

from statistics import median
from typing import Any

from tailorfed.report.diagnosis.sentences import SLIGHT, concept_unknown, has_clear_groups
from tailorfed.tasks import find_task

_FEW_ROWS = 50
_MOST = 5


def suited_methods(findings: dict[str, Any]) -> list[dict[str, str]]:
    """Returns the methods, the likeliest first, each with its reason."""
    data = findings["data"]
    differs = findings["across_clients"]
    if len(data["clients"]) == 1:
        return [{"name": "local", "why": "There is nobody to learn from."}]
    details = findings["details"]["across_clients"]
    marked = {aspect for aspect, found in differs.items() if found and details[aspect]["size"] >= SLIGHT}
    advice: dict[str, str] = {}
    if "concept" in marked:
        if has_clear_groups(findings):
            groups = len(findings["groups"])
            advice["hypcluster"] = f"One model for each group: --set hypcluster.groups={groups}."
            advice["fedamp"] = "Each client learns from those with a like concept."
        if median(data["sizes"]) < _FEW_ROWS:
            advice["user-context"] = "Small clients share one model, which a few private numbers adapt."
        advice["ditto"] = "A private model for each concept, which still leans on the shared one."
        advice["fedper"] = "Shared features, and a private head for what they mean."
    if "inputs" in marked and details["inputs"]["explained_by"] is None:
        advice["fedbn"] = "Each client keeps the statistics of its own inputs."
        if not differs["labels"] or details["concept"]["explained_by"] == "inputs":
            advice["domain-transform"] = "Each client maps its inputs into one common space."
        if concept_unknown(details["concept"]):
            advice.setdefault("ditto", "Where inputs hardly overlap, each client needs a model fitted to its own.")
        elif "concept" not in marked and details["concept"]["explained_by"] is None:
            advice["fedavg"] = "With no sign of different concepts, one flexible model may serve everyone."
    if "labels" in marked:
        if find_task(data["task"]).has_classes:
            advice["fedrod"] = "A shared model for balanced classes, corrected for each client's shares."
        advice["fedavg-ft"] = "Fine-tuning moves the shared model toward each client's own labels."
    if not advice:
        how = "only slightly" if any(differs.values()) else "by no more than chance"
        advice["fedavg"] = f"The clients differ {how}, so one model can use all their rows."
        if any(differs.values()):
            advice["fedavg-ft"] = "A little fine-tuning takes up what difference there is."
    advice = dict(list(advice.items())[: _MOST - 1]) | {"auto": "The default: it tries several, and blends them."}
    return [{"name": name, "why": why} for name, why in advice.items()]
