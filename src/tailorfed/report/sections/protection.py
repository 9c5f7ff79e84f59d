"""A run's protections in plain words, for reports, the console and a member who is asked to join."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Told = Mapping[str, Any]  # as `protection` in results.json
_RULES = {
    "median": "The coordinator takes each weight's median over the members",
    "trimmed-mean": "For each weight, the coordinator leaves out the highest and the lowest {trim:.0%} of the members",
    "clipped-mean": "The coordinator shortens each update to {length} before it takes the mean",
}


def protections(told: Told) -> list[tuple[str, str]]:
    """For each that is on, a name and what it does."""
    found = []
    if own := told.get("secure_sum"):
        found.append(("Secure sum", _secure_sum(own, "encrypt" in told)))
    if own := told.get("encrypt"):
        words = "The coordinator adds encrypted updates. Unless a member lends it the key, it can read no weights"
        found.append(("Encryption", f"{words}. Members read sums of at least {own['min_members']}."))
    if own := told.get("privacy"):
        found.append((f"Differential privacy, for each {'row' if own['level'] == 'row' else 'member'}", _budget(own)))
    if own := told.get("aggregate"):
        length = f"a length of {own['max_update']:g}" if own.get("max_update") else "the round's median length"
        words = _RULES[own["rule"]].format(length=length, **own)
        found.append((own["rule"].replace("-", " ").capitalize(), f"{words}, so that a few cannot move it far."))
    return found


def _secure_sum(own: Told, is_encrypted: bool) -> str:
    hidden = ["row counts", "summaries of columns", "scores"] if own.get("summaries") else []
    hidden = hidden if is_encrypted else ["updates", *hidden]
    what = f"{', '.join(hidden[:-1])} and {hidden[-1]}" if len(hidden) > 1 else hidden[0]
    but = f", but it sees each update of {', '.join(own['open'])}" if own.get("open") else ""
    stay = f"{own['threshold']:.0%}" if own["threshold"] else "over half"
    return (
        f"The coordinator sees {what} only as totals over at least {own['min_members']} members{but}. "
        f"A round counts if {stay} of its members stay."
    )


def _budget(own: Told) -> str:
    words = f"The budget is epsilon {own['epsilon']:g} at delta {own['delta']:g}; a smaller epsilon hides more."
    if "spent" in own:
        words = f"Epsilon spent: {own['spent']:.3g} of {own['epsilon']:g}, at delta {own['delta']:g}."
        if own["spent_by_all"] > own["spent"]:
            words += f" That is for each method alone; all that was trained here adds up to {own['spent_by_all']:.3g}."
    words += " It is for leaving one out; for replacing one, epsilon is about twice that."
    if own["level"] == "row":
        return (
            f"{words} Each member adds noise to its updates, counts, summaries and scores itself, so it holds against "
            "the coordinator too."
        )
    others = "others who do not learn the sample" if own.get("secret_sample") else "others"
    return (
        f"{words} The coordinator adds noise to the shared model, so it holds against {others}, but not against the "
        "coordinator."
    )


def outside_the_protection(told: Told, is_team: bool) -> list[str]:
    """What is released as it is. A robust rule hides nothing, so it has no outside."""
    if not told.keys() & {"secure_sum", "encrypt", "privacy"}:
        return []
    privacy = told.get("privacy", {})
    hiding = told.get("secure_sum") or told.get("encrypt") or {}
    found = [f"Each member's own update of {label}, as {why}." for label, why in hiding.get("open", {}).items()]
    found.append("The names and types of each member's columns, and whether a method failed there.")
    if privacy.get("level") == "row":
        found.append("A person with several rows, for whom epsilon is multiplied by their number.")
        found += [] if is_team else ["The names of the classes, which a team can take from its dictionary."]
    else:
        whose = "The team's total" if hiding.get("summaries") or not is_team else "Each member's"
        found.append(f"{whose} row counts, summaries of columns and scores in every round, which have no noise.")
        found.append("Each member's final score and gain, rounded, unless it keeps them to itself.")
    if not privacy.get("secret_sample"):
        found.append("Who took part in each round, and the traffic.")
    if hiding:
        found.append("A part of a total that only one member adds to, as for a class or a category that it alone has.")
        found += ["In a total of two members, each can work out the other's part."] * (hiding["min_members"] < 3)
    if privacy:
        found.append("Each member's own model, which learns from its rows without noise. It is that member's to guard.")
    else:
        found.append("The shared model, which has no noise and can reveal something of the rows that trained it.")
    if not is_team:
        found.append("This report and the run folder: a simulation holds everyone's rows and models in one place.")
    return found
