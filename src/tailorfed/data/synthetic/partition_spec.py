"""Parses `--partition`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tailorfed.errors import InputError, did_you_mean

_USUAL_VALUES = {"dirichlet": 0.1, "labels": 2, "groups": 5, "quantity": 0.5, "shift": 0.5}
_RANGES = {
    "dirichlet": (1e-4, 1e6),
    "labels": (1, 1e6),
    "groups": (2, 1e6),
    "quantity": (1e-4, 1e6),
    "shift": (1e-4, 2.0),
}
_LABEL_RULES = ("iid", "dirichlet", "labels", "groups")


@dataclass(frozen=True)
class PartitionSpec:
    text: str
    dirichlet: float | None = None
    labels: int | None = None
    groups: int | None = None
    quantity: float | None = None
    shift: float | None = None

    @property
    def uses_labels(self) -> bool:
        return bool(self.dirichlet or self.labels or self.groups)


def _value(name: str, written: str, text: str) -> float:
    try:
        value = float(written)
    except ValueError:
        value = math.nan
    least, most = _RANGES[name]
    whole = isinstance(_USUAL_VALUES[name], int)
    if not least <= value <= most or (whole and not value.is_integer()):
        wanted = f"a whole number of at least {least}" if whole else f"a number from {least:g} to {most:,.0f}"
        raise InputError(f"In --partition {text!r}, {name} needs {wanted}, as in {name}:{_USUAL_VALUES[name]}.")
    return value


def parse_partition(text: str) -> PartitionSpec:
    values: dict[str, float] = {}
    for term in text.split("+"):
        name, colon, written = (part.strip() for part in term.casefold().partition(":"))
        if name != "iid" and name not in _USUAL_VALUES:
            known = ["iid", *(f"{rule}:{value}" for rule, value in _USUAL_VALUES.items())]
            raise InputError(f"There is no partition {name!r}. {did_you_mean(name, known)}")
        if name in values:
            raise InputError(f"--partition {text!r} has {name} twice. Keep one.")
        if name == "iid" and colon:
            raise InputError(
                f"In --partition {text!r}, iid takes no number. --clients sets how many clients there are."
            )
        values[name] = 0 if name == "iid" else _value(name, written, text)
    rules = [name for name in values if name in _LABEL_RULES]
    if len(rules) > 1:
        raise InputError(
            f"In --partition {text!r}, both {rules[0]} and {rules[1]} say who gets which labels. "
            "Keep one; quantity and shift can be added to it."
        )
    return PartitionSpec(
        text,
        dirichlet=values.get("dirichlet"),
        labels=int(values.get("labels", 0)) or None,
        groups=int(values.get("groups", 0)) or None,
        quantity=values.get("quantity"),
        shift=values.get("shift"),
    )
