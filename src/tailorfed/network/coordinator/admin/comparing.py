"""A team's trainings side by side."""

from __future__ import annotations

import json
import time
from typing import Any

from tailorfed.network.budgets import Spending, describe_ledger
from tailorfed.network.coordinator.records import trainings
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.teams import Team
from tailorfed.network.task_changes import task_changes
from tailorfed.report.wording import visible

_OTHER_ROWS = (
    "Each training is scored on its own members and test rows, so a change of score need not be a change of model. "
    "Each member was shown its models on the same rows."
)


def compare_trainings(home: Home, team: Team) -> dict[str, Any]:
    """Returns each training's task, members and test scores, oldest first, and the team's privacy ledger in words."""
    described = []
    before = None
    for training in trainings.all_trainings(home, team):
        folder = trainings.training_folder(home, team, training.number)
        path = folder / "results.json"
        results = json.loads(path.read_bytes()) if training.has_models and path.exists() else {}
        methods = {label: method for label, method in results.get("methods", {}).items() if method.get("test")}
        described.append(
            {
                "training": training.number,
                "state": training.state,
                "created": training.defined,
                "warm_from": training.task.warm_from,
                "changes": [] if before is None else task_changes(before, training.task),
                "members": training.members,
                "rows": results.get("data", {}).get("n_train"),
                "rounds": training.rounds,
                "metric": results.get("metric"),
                "best_method": results.get("best_method"),
                "test": {label: method["test"].get("pooled") for label, method in methods.items()},
                "epsilon": Spending.of(training.number, training.task).epsilon,
                "has_report": bool(results) and (folder / "report.html").exists(),
            }
        )
        before = training.task
    return {"team": team.name, "privacy": describe_ledger(trainings.team_ledger(home, team)), "trainings": described}


def comparison_lines(comparison: dict[str, Any]) -> list[str]:
    """Returns the comparison as a table with a line for each training, and then what changed."""
    found = comparison["trainings"]
    table = [("Training", "Defined", "State", "Start", "Members", "Training rows", "Rounds", "Test score")]
    table += map(_cells, found)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    remarks = []
    members = found[0]["members"]
    for training in found[1:]:
        changes = list(training["changes"])
        if training["members"]:
            changes += [f"{name} came" for name in training["members"] if members and name not in members]
            changes += [f"{name} took no part" for name in members if name not in training["members"]]
            members = training["members"]
        if changes:
            remarks.append(f"Training {training['training']}: {'; '.join(changes)}.")
    if sum(bool(training["test"]) for training in found) > 1:
        remarks.append(_OTHER_ROWS)
    if comparison["privacy"]:
        remarks.append(comparison["privacy"])
    return list(map(visible, [*lines, *([""] if remarks else []), *remarks]))


def _cells(training: dict[str, Any]) -> tuple[str, str, str, str, str, str, str, str]:
    scores = ", ".join(f"{label} {score:.4g}" for label, score in training["test"].items() if score is not None)
    return (
        str(training["training"]),
        time.strftime("%Y-%m-%d", time.gmtime(training["created"])),
        training["state"],
        f"from {training['warm_from']}" if training["warm_from"] else "cold",
        str(len(training["members"]) or ""),
        f"{training['rows']:,}" if training["rows"] else "",
        str(training["rounds"] or ""),
        f"{training['metric']}: {scores}" if scores else "",
    )
