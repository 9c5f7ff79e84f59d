"""Figures and names as people read them, the same in the terminal and on the page."""

from __future__ import annotations

import math
import unicodedata
from dataclasses import dataclass
from typing import Any

from tailorfed.evaluate.metrics import METRICS
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics.chance import answer

MISSING = "-"
VERDICT_WORDS = {
    "better": "better",
    "worse": "worse",
    "likely": "likely better",
    "unlikely": "likely worse",
    "within_noise": "within noise",
    "too_few_rows": "too few rows",
    "not_reported": "not reported",
}
_DIRECTION_CONTROLS = frozenset(map(chr, [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]))


@dataclass(frozen=True)
class Units:
    """How one metric is written in one run: with the same decimals throughout, so that columns line up."""

    label: str
    percent: bool
    decimals: int | None  # None for magnitudes that need an exponent

    @classmethod
    def of(cls, results: dict[str, Any], metric: str | None = None) -> Units:
        metric = metric or results["metric"]
        label = METRICS[metric].label
        if metric in ("accuracy", "balanced_accuracy"):
            return cls(label, percent=True, decimals=1)
        if not METRICS[metric].has_unit:
            return cls(label, percent=False, decimals=4 if metric == "brier" else 3)
        methods = [results["methods"][name] for name in results["ranking"]]
        scores = [method["metrics"][metric]["pooled"] for method in methods]
        if not any(scores):
            scores = [point["val"] for method in methods for point in method.get("curve", [])[-1:]]
        least = min(filter(None, scores), default=1)
        # A client whose target is far smaller than the others' still gets two digits, within reason.
        of_clients = (own["test"] for method in methods[:1] for own in method.get("clients", {}).values())
        smallest = min(filter(None, of_clients), default=least) if metric == results["metric"] else least
        magnitude = math.floor(math.log10(min(least, max(100 * smallest, least / 1000))))
        return cls(label, percent=False, decimals=max(3 - magnitude, 0) if -3 <= magnitude <= 6 else None)

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    @property
    def gain_unit(self) -> str:
        return f"points of {self.label}" if self.percent else self.label

    def number(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return MISSING
        if self.decimals is None or abs(value) >= 1e8:
            return f"{value:{sign}.2e}"
        return f"{value * self.scale:{sign if value else 'z'},.{self.decimals}f}"

    def score(self, value: float | None) -> str:
        return self.number(value) + ("%" if self.percent and value is not None else "")

    def gain(self, value: float | None) -> str:
        return self.number(value, "+")

    def score_interval(self, bounds: list[float] | None) -> str:
        return MISSING if bounds is None else f"{self.number(bounds[0])} to {self.score(bounds[1])}"

    def interval(self, bounds: list[float] | None) -> str:
        return MISSING if bounds is None else f"{self.gain(bounds[0])} to {self.gain(bounds[1])}"


@dataclass(frozen=True)
class Audience:
    """Whom the results are about: a simulation's clients, a team's members, or one member, who is then "you"."""

    team: str | None = None
    member: str | None = None
    members: int = 0

    @classmethod
    def of(cls, results: dict[str, Any]) -> Audience:
        team = results["run"].get("team")
        if not team:
            return cls()
        return cls(team["name"], team.get("member"), team.get("members", len(results["data"]["clients"])))

    @property
    def noun(self) -> str:
        return "member" if self.team else "client"


def featured_method(results: dict[str, Any]) -> str | None:
    """The method whose gains are shown first: the chosen one or, when training alone won, the runner-up."""
    return next((name for name in results["ranking"] if name != ALONE), results["best_method"])


def has_client_figures(results: dict[str, Any], method: str) -> bool:
    entries = results["methods"][method]["clients"].values()
    return any(entry["test"] is not None or entry.get("chance_of_gain") is not None for entry in entries)


def client_verdict(entry: dict[str, Any]) -> str:
    """That of a client's own interval or, where this is not clear, of its chance of gain."""
    by_chance = answer(entry.get("chance_of_gain"))
    return entry["verdict"] if entry["verdict"] in ("better", "worse") or by_chance == "open" else by_chance


def gaining_and_losing(gain: dict[str, Any]) -> tuple[int, int]:
    """How many clients are likely to. Results of the first release have only the verdicts."""
    if "chances" in gain:
        return gain["chances"]["likely"], gain["chances"]["unlikely"]
    return gain["clients"]["better"], gain["clients"]["worse"]


def chance(value: float | None) -> str:
    """No model of the clients is good enough to promise certainty."""
    if value is None:
        return MISSING
    if not 0.01 <= value <= 0.99:
        return ">99%" if value > 0.5 else "<1%"
    return f"{50 + math.trunc(round(100 * value - 50, 6))}%"  # towards even, so that 90% and 10% are never open


def naive_answer(results: dict[str, Any]) -> str:
    """What the naive answer is, for the run's metric."""
    if results["data"]["task"] == "regression":
        return "mean"
    return "commonest class" if results["metric"] in ("accuracy", "balanced_accuracy", "f1") else "class shares"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def traffic(method: dict[str, Any]) -> str:
    """Bytes up and down together."""
    return size(method["bytes"]["up"] + method["bytes"]["down"])


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    length, unit = (1, "s") if seconds < 300 else (60, "min") if seconds < 7200 else (3600, "h")
    return f"{seconds / length:.3g} {unit}" if seconds < 999 * length else f"{seconds / length:,.0f} {unit}"


def p_value(test: dict[str, Any]) -> str:
    adjusted = test["p_adjusted"]
    if adjusted is None:
        return MISSING
    return "<0.001" if adjusted < 0.001 else f"{adjusted:.3f}"


def one_line(message: str) -> str:
    return " ".join(message.split())


def visible(text: str) -> str:
    """Spells out the characters that would steer a terminal, reverse the text after them, or not encode."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if character in _DIRECTION_CONTROLS or unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        else character
        for character in text
    )
