"""The small-cell rule for a diagnosis: a client of a few people counts in the findings, but is not pictured."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tailorfed.data.phrases import counted
from tailorfed.data.small_cells import FEWEST_PEOPLE


def withhold_clients(findings: dict[str, Any], small: Collection[str]) -> None:
    """Blanks their rows of the pictures, and takes them off the lists of clients that differ."""
    if not small:
        return
    is_small = [name in small for name in findings["data"]["clients"]]
    for details in findings["details"].values():
        for detail in details.values():
            if "clients" not in detail:
                continue
            detail["clients"] = [client for client in detail["clients"] if client["name"] not in small]
            picture = detail["profile" if "profile" in detail else "timeline"]
            key = "shifts" if "profile" in detail else "moved"
            picture[key] = [None if hidden else row for row, hidden in zip(picture[key], is_small, strict=True)]
    findings["withheld"] = len(small)
    findings["notes"].append(
        f"The figures of {counted(len(small), 'client')} with fewer than {FEWEST_PEOPLE} people are left out. "
        "--show-small-clients reports them."
    )
