"""The protections that a member insists on: `join --require secure-sum --require dp=3`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tailorfed.errors import InputError, did_you_mean

_WORDS = {
    "secure-sum": "a secure sum",
    "encrypt": "encryption",
    "dp": "differential privacy",
    "row-dp": "differential privacy for each row",
    "robust": "a robust rule against bad members",
}
_KEYS = {"secure-sum": "secure_sum", "encrypt": "encrypt", "dp": "privacy", "row-dp": "privacy", "robust": "aggregate"}
_MOST_DELTA = 1e-5  # an epsilon says little where delta is large

Demands = dict[str, float | None]


def parse_demands(texts: Iterable[str]) -> Demands:
    """A number is the fewest members of a hidden sum, or the largest epsilon."""
    demands: Demands = {}
    for text in (part.strip() for own in texts for part in own.split(",")):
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


def check_demands(demands: Demands, told: Mapping[str, Any]) -> None:
    """`told` is from the task's `protection_told`."""
    for name, bound in demands.items():
        own, lack = told.get(_KEYS[name]), None
        if own is None or (name == "row-dp" and own["level"] != "row"):
            lack = f"has no {_WORDS[name].removeprefix('a ')}"
        elif bound and "epsilon" in own and (own["epsilon"] > bound or own["delta"] > _MOST_DELTA):
            lack = f"has epsilon {own['epsilon']:g} at delta {own['delta']:g}, not at most {bound:g} at {_MOST_DELTA:g}"
        elif bound and own.get("min_members", bound) < bound:
            lack = f"hides an update among as few as {own['min_members']} members, not {bound:g}"
        if lack:
            raise InputError(
                f"You require {_WORDS[name]}, and the task {lack}. Nothing has been sent. Ask the initiator for a team "
                "that has it."
            )
