"""The protections that a member insists on: `join --require secure-sum --require dp=3`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tailorfed.errors import InputError, did_you_mean
from tailorfed.network.budgets import Spending, total_epsilon

_WORDS = {
    "secure-sum": "a secure sum",
    "encrypt": "encryption",
    "dp": "differential privacy",
    "row-dp": "differential privacy for each row",
    "robust": "a robust rule against bad members",
}
_KEYS = {"secure-sum": "secure_sum", "encrypt": "encrypt", "dp": "privacy", "row-dp": "privacy", "robust": "aggregate"}
_MOST_DELTA = 1e-5  # an epsilon says little where delta is large
_MOST_EPSILON = 8.0  # where a demand names none
_FEWEST_MEMBERS = 3  # likewise; in a sum of two, each can work out the other's part
# Beyond these, a robust rule is a plain mean in all but name.
_LEAST_TRIM = 0.1
_LONGEST_UPDATE = 10.0

Demands = dict[str, float | None]


def parse_demands(texts: Iterable[str]) -> Demands:
    """Returns the demands by name. A number is the fewest members of a hidden sum, or the largest epsilon."""
    demands: Demands = {}
    for text in (part.strip() for listed in texts for part in listed.split(",")):
        name, equals, number = (part.strip() for part in text.lower().replace("_", "-").partition("="))
        if name not in _WORDS:
            raise InputError(f"--require {text} is no protection. {did_you_mean(name, _WORDS)}")
        try:
            bound = float(number) if equals else None
        except ValueError:
            bound = math.nan
        if (bound is not None and (name == "robust" or not 0 < bound < math.inf)) or name in demands:
            raise InputError(f"--require {text} cannot be read. Name each once, as in secure-sum=5 or dp=3.")
        demands[name] = bound
    return demands


def fewest_members(demands: Demands) -> int:
    """Returns the size of the smallest hidden sum that this member takes part in."""
    bounds = [demands[name] or _FEWEST_MEMBERS for name in ("secure-sum", "encrypt") if name in demands]
    if not bounds and "dp" in demands:  # the coordinator adds the noise for each client, and sees the sum without
        bounds = [_FEWEST_MEMBERS]
    return max(math.ceil(max(bounds, default=0)), 2)


def check_demands(demands: Demands, protections: Mapping[str, Any], is_default_sum: bool = False) -> None:
    """Raises `InputError` if the task's `protections`, as results.json has them, do not meet the demands.

    A default team's sums take any number of members. It meets a demand that names no number, since the member then
    holds to `fewest_members` by itself.
    """
    fewest = 0 if is_default_sum else _FEWEST_MEMBERS
    for name, bound in demands.items():
        if lack := _lack(name, bound, protections, fewest):
            raise InputError(
                f"You require {_WORDS[name]}, and the task {lack}. Nothing has been sent. Ask the initiator for a team "
                "that has it."
            )


def check_total_budget(demands: Demands, ledger: Sequence[Spending]) -> None:
    """Raises `InputError` if the team's trainings together would go beyond a demanded epsilon."""
    total = total_epsilon(ledger)
    for name in demands.keys() & {"dp", "row-dp"}:
        if total > (most := demands[name] or _MOST_EPSILON) and not math.isclose(total, most):
            raise InputError(
                f"You require an epsilon of at most {most:g}, and with the earlier trainings this one would bring it "
                f"to {total:.3g}. Nothing has been sent. Ask for a smaller budget, or allow more with --require "
                f"{name}=EPSILON."
            )


def _lack(name: str, bound: float | None, protections: Mapping[str, Any], fewest: int) -> str | None:
    protection = protections.get(_KEYS[name])
    if protection is None or (name == "row-dp" and protection["level"] != "row"):
        return f"has no {_WORDS[name].removeprefix('a ')}"
    if name == "robust":
        return _weak_rule(protection)
    if name in ("secure-sum", "encrypt"):
        return _small_sum(protection, bound or fewest)
    most = bound or _MOST_EPSILON
    if protection["epsilon"] > most or protection["delta"] > _MOST_DELTA:
        budget = f"epsilon {protection['epsilon']:g} at delta {protection['delta']:g}"
        return f"has {budget}, not at most {most:g} at {_MOST_DELTA:g}"
    if protection["level"] == "row":
        return None
    hiding = protections.get("secure_sum") or protections.get("encrypt")
    if not hiding:
        return "shows the coordinator your updates before any noise is added"
    return _small_sum(hiding, fewest)


def _small_sum(hiding: Mapping[str, Any], fewest: float) -> str | None:
    if hiding.get("open"):
        return f"shows the coordinator your updates of {', '.join(hiding['open'])}"
    if hiding["min_members"] < fewest:
        return f"hides an update among as few as {hiding['min_members']} members, not {fewest:g}"
    return None


def _weak_rule(rule: Mapping[str, Any]) -> str | None:
    if rule.get("trim") and rule["trim"] < _LEAST_TRIM:
        return f"trims a share of only {rule['trim']:g}, not at least {_LEAST_TRIM:g}"
    if (rule.get("max_update") or 0) > _LONGEST_UPDATE:
        return f"lets updates be {rule['max_update']:g} long, not at most {_LONGEST_UPDATE:g}"
    return None
