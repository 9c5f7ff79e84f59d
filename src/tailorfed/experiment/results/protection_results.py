"""What results.json says of a run's protections: which were on, the epsilon spent, and what lies outside them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tailorfed.core.plan import Plan
from tailorfed.core.protection import Budget
from tailorfed.experiment.settings.settings import Settings
from tailorfed.privacy import accounting
from tailorfed.privacy.aggregators import MOST_MASKED
from tailorfed.report.sections.protection import outside_the_protection

_FEW_CLIENTS = 100


def add_protection(
    results: dict[str, Any],
    settings: Settings,
    plans: Mapping[str, Plan],
    charged: Mapping[str, int] | None = None,
    told: dict[str, Any] | None = None,
) -> None:
    """`charged` counts each method's rounds, where a member keeps a ledger. A team's `told` has its default hiding."""
    if not (told := told or settings.protection_summary()):
        return
    is_team = "team" in results["run"]
    plan = next(iter(plans.values()))
    results["protection"] = told | {"outside": outside_the_protection(told, is_team)}
    if settings.protection.secure_sum and not is_team and (plan.sample or plan.problem.clients) > MOST_MASKED:
        results["notes"].append(
            f"With over {MOST_MASKED} clients a round, the simulation adds the same integers without their masks."
        )
    if not is_team and (times := 2 * settings.protection.secure_sum + 16 * settings.protection.encrypt):
        results["notes"].append(
            f"Traffic is counted without hiding. A team's uploads are at least {times} times as large."
        )
    if not (privacy := told.get("privacy")):
        return
    budgets = _budgets(plans)
    privacy["spent"] = privacy["spent_by_all"] = 0.0
    for label, entry in results["methods"].items():
        entry["privacy"] = {"epsilon": 0.0, "delta": 0.0}
        if budget := budgets.get(label):
            # How far a failed method came is not recorded.
            rounds = (charged or {}).get(label, entry["rounds"] if entry["status"] == "ok" else budget.rounds)
            entry["privacy"] = {"epsilon": accounting.spent(budget, rounds), "delta": budget.delta}
            times = 1 if is_team else len(budgets) * settings.evaluation.repeats  # a team's methods share one budget
            privacy["spent"] = max(privacy["spent"], entry["privacy"]["epsilon"])
            privacy["spent_by_all"] = max(privacy["spent_by_all"], accounting.spent(budget, times * rounds))
            privacy |= {"noise": accounting.client_noise(budget)} if budget.level == "client" else {}
    results["warnings"] = list(dict.fromkeys([*results["warnings"], *budget_warnings(settings, plan.problem.clients)]))


def protection_so_far(
    settings: Settings, plans: Mapping[str, Plan], rounds: int, told: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Of a team that has trained so many."""
    told = told or settings.protection_summary()
    for budget in list(_budgets(plans).values())[:1]:
        told["privacy"] |= dict.fromkeys(("spent", "spent_by_all"), accounting.spent(budget, rounds))
    return told


def _budgets(plans: Mapping[str, Plan]) -> dict[str, Budget]:
    return {label: own.protection.budget for label, own in plans.items() if own.protection and own.protection.budget}


def budget_warnings(settings: Settings, clients: int, asked: int | None = None) -> list[str]:
    """`asked` are the rounds that the user wants."""
    found = []
    if settings.protection.dp_epsilon and settings.protection.dp_level != "row" and clients < _FEW_CLIENTS:
        found.append(
            f"Hiding a whole client among {clients} takes so much noise that little can be shared. To hide each row "
            "instead, use --dp-level row."
        )
    if settings.protection.dp_rounds and (asked or 0) > settings.protection.dp_rounds:
        found.append(
            f"The privacy budget is spent after {settings.protection.dp_rounds:,} rounds, so training stops there."
        )
    return found
