"""A stream's results in words, for the terminal and the page."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from tailorfed.evaluate.metrics import METRICS
from tailorfed.report.wording import Units, counted, one_line, visible

Results = dict[str, Any]
BASELINES = {
    "local": "training alone",
    "naive": "one model, no remedy",
    "frozen": "never trained after the warm-up",
    "last-value": "repeats the previous label",
}
_MOST_ALARMS = 10


def units_of(results: Results) -> Units:
    label = METRICS[results["metric"]].label
    if results["metric"] == "accuracy":
        return Units(label, percent=True, decimals=1)
    scores = (results["methods"][name]["test"]["pooled"] for name in results["ranking"])
    magnitude = math.floor(math.log10(min(filter(None, scores), default=1)))
    return Units(label, percent=False, decimals=max(3 - magnitude, 0) if -3 <= magnitude <= 6 else None)


def described(results: Results, name: str) -> str:
    remedies = results["methods"][name].get("remedies")
    return f"with {' and '.join(remedies)}" if remedies and "+" not in name else BASELINES.get(name, "")


def headline(results: Results) -> str:
    alarms = results["alarms"]
    clients = results["data"]["clients"]
    if results["stream"]["detect"] == "none":
        return "Drift was not watched for."
    if not alarms:
        return "No drift was found."
    kinds = Counter(alarm["kind"] for alarm in alarms)
    alarmed = len({alarm["client"] for alarm in alarms})
    where = f" at {alarmed:,} of {len(clients):,} clients" * (len(clients) > 1)
    return (
        f"{counted(len(alarms), 'alarm')}{where}: {kinds['real']:,} of real drift and {kinds['virtual']:,} of virtual."
    )


def verdict(results: Results) -> str:
    best = results["best_method"]
    units = units_of(results)
    ranking = results["ranking"]
    if best not in ranking:
        return "No method has a score."

    def score(name: str) -> str:
        return units.score(results["methods"][name]["test"]["pooled"])

    against = [f"{name} {score(name)}" for name in BASELINES if name in ranking and name != best]
    words = f"Of the models, {best} predicted new rows best: {units.label} {score(best)}"
    words += f", against {', '.join(against)}." if against else "."
    return words + " Repeating the previous label did better; give it as an input column." * (ranking[0] != best)


def concepts_measured(results: Results, name: str) -> int:
    """Those that a method's forgetting is the mean of."""
    clients = results["methods"][name]["clients"].values()
    return sum(own["has_ended"] and not own["outdated"] for client in clients for own in client["concepts"])


def summary(results: Results) -> str:
    units = units_of(results)
    methods = results["methods"]
    alarms = results["alarms"]
    rows = [["Method", "", units.label[0].upper() + units.label[1:], "Worst tenth", "Forgetting", "Backward transfer"]]
    for name in results["ranking"]:
        own = methods[name]
        scores = [units.score(methods[name]["test"][key]) for key in ("pooled", "worst_tenth")]
        kept = [units.number(own.get("forgetting")), units.gain(own.get("backward_transfer"))]
        rows.append([name, described(results, name), *scores, *kept])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell.ljust(width) if at < 2 else cell.rjust(width) for at, (cell, width) in enumerate(cells))
        for cells in (zip(row, widths, strict=True) for row in rows)
    ]
    lines += [f"{name} failed. {one_line(own['error'])}" for name, own in methods.items() if own["status"] != "ok"]
    lines += ["", headline(results) + f" The last {_MOST_ALARMS}:" * (len(alarms) > _MOST_ALARMS)]
    lines += [f"  {alarm_words(alarm)}" for alarm in alarms[-_MOST_ALARMS:]]
    return "\n".join(map(visible, ["", *lines, "", verdict(results)]))


def alarm_words(alarm: dict[str, Any]) -> str:
    return f"{alarm['client']}: {alarm['kind']} drift at {alarm['time']}, since about {alarm['since']}"
