"""A member's trainings side by side, as `tailorfed trainings` shows them. It needs no PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tailorfed.errors import InputError
from tailorfed.experiment.output.reporting import read_results
from tailorfed.network.budgets import describe_ledger
from tailorfed.network.member.store.history import History
from tailorfed.network.membership import read_membership
from tailorfed.report.wording import counted, visible
from tailorfed.store.files import read_json
from tailorfed.store.run_folder import RunFolder
from tailorfed.store.trainings import ABOUT, FORMAT, MemberTrainings


def use_training(path: Path, number: int) -> None:
    """Makes the member's folder predict with this training."""
    trainings = _opened(path)
    if number not in trainings.numbers:
        raise InputError(f"{path} has no models of training {number}. `tailorfed trainings {path}` lists them.")
    membership = read_membership(RunFolder(path).membership)
    if membership and membership.standing == "active" and membership.training == number != trainings.in_use:
        raise InputError(f"Training {number} is not over. Go on with the same `tailorfed join`.")
    if read_results(RunFolder(trainings.folder_of(number)))["best_method"] is None:
        raise InputError(f"Training {number} has no model, as all its methods failed.")
    trainings.use(number)


def overview(path: Path) -> dict[str, Any]:
    """Returns each training that the folder has models of, oldest first, and the privacy ledger in words."""
    trainings = _opened(path)
    described = []
    for number in trainings.numbers:
        folder = RunFolder(trainings.folder_of(number))
        results = read_results(folder)
        about = read_json(folder.path / ABOUT, FORMAT, []) if (folder.path / ABOUT).exists() else {}
        best = results["methods"].get(results["best_method"], {})
        described.append(
            {
                "training": number,
                "in_use": number == trainings.in_use,
                "folder": str(folder.path),
                "date": about.get("date", results.get("date")),
                "was_stopped": about.get("was_stopped", False),
                "method": results["best_method"],
                "metric": results["metric"],
                "test": best.get("test", {}).get("pooled"),
                "comparison": about.get("comparison"),
            }
        )
    return {"in_use": trainings.in_use, "trainings": described, "privacy": describe_ledger(History(path).ledger())}


def _opened(path: Path) -> MemberTrainings:
    if not RunFolder(path).membership.exists():
        raise InputError(f"{path} is not a team member's folder. Give the --out of `tailorfed join`.")
    return MemberTrainings(path)


def overview_lines(found: dict[str, Any]) -> list[str]:
    lines = []
    for training in found["trainings"]:
        facts = [training["date"], "stopped early" * training["was_stopped"], training["method"] or "no model"]
        if training["test"] is not None:
            facts.append(f"test {training['metric']} {training['test']:.4g}")
        mark = " (in use)" * training["in_use"]
        lines.append(f"Training {training['training']}{mark}: {', '.join(filter(None, facts))}")
        if training["comparison"]:
            lines.append(f"  {comparison_sentence(training['training'], training['comparison'])}")
    lines += filter(None, [found["privacy"]])
    return list(map(visible, lines)) or ["No training has finished yet."]


def comparison_sentence(number: int, comparison: dict[str, Any]) -> str:
    """Returns how a training's model did beside the one that was in use."""
    rows = counted(comparison["rows"], "newest test row" if comparison["are_new"] else "test row")
    scores = f"{comparison['score']:.4g} with training {number} and {comparison['earlier_score']:.4g} with training"
    sentence = f"On your {rows}, the {comparison['metric']} is {scores} {comparison['with']}."
    if not comparison["is_fair"]:
        return f"{sentence} The earlier model may have been trained on some of these rows, which would flatter it."
    if comparison["verdict"] != "within_noise":
        return f"{sentence} The new model is {comparison['verdict']}, beyond chance."
    return f"{sentence} These rows cannot tell the two apart."
