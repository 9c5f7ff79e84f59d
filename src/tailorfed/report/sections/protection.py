"""A run's protections in plain words, for reports, the console and a member who is asked to join."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tailorfed.evaluate.results.protection import DifferentialPrivacy, HiddenSums, Protection

_RULES = {
    "median": "The coordinator takes each weight's median over the members",
    "trimmed-mean": "For each weight, the coordinator leaves out the highest and the lowest {trim:.0%} of the members",
    "clipped-mean": "The coordinator shortens each update to {length} before it takes the mean",
}


def protections(summary: Protection | Mapping[str, Any]) -> list[tuple[str, str]]:
    """Returns a name and an explanation for each protection that is on."""
    protection = Protection.model_validate(summary)
    found = []
    if protection.secure_sum:
        found.append(("Secure sum", _secure_sum(protection.secure_sum, protection.encrypt is not None)))
    if protection.encrypt:
        words = "The coordinator adds encrypted updates. Unless a member lends it the key, it can read no weights"
        found.append(("Encryption", f"{words}. Members read sums of at least {protection.encrypt.min_members}."))
    if privacy := protection.privacy:
        unit = "row" if privacy.level == "row" else "member"
        found.append((f"Differential privacy, for each {unit}", _budget(privacy)))
    if robust := protection.aggregate:
        length = f"a length of {robust.max_update:g}" if robust.max_update else "the round's median length"
        words = _RULES[robust.rule].format(length=length, trim=robust.trim)
        found.append((robust.rule.replace("-", " ").capitalize(), f"{words}, so that a few cannot move it far."))
    return found


def _secure_sum(sums: HiddenSums, is_encrypted: bool) -> str:
    hidden = [] if is_encrypted else ["updates"]
    if sums.summaries:
        hidden += ["row counts", "summaries of columns", "scores"]
    what = f"{', '.join(hidden[:-1])} and {hidden[-1]}" if len(hidden) > 1 else hidden[0]
    but = f", but it sees each update of {', '.join(sums.open)}" if sums.open else ""
    stay = f"{sums.threshold:.0%}" if sums.threshold else "over half"
    return (
        f"The coordinator sees {what} only as totals over at least {sums.min_members} members{but}. "
        f"A round counts if {stay} of its members stay."
    )


def _budget(privacy: DifferentialPrivacy) -> str:
    words = f"The budget is epsilon {privacy.epsilon:g} at delta {privacy.delta:g}; a smaller epsilon hides more."
    if privacy.spent is not None:
        words = f"Epsilon spent: {privacy.spent:.3g} of {privacy.epsilon:g}, at delta {privacy.delta:g}."
        if (by_all := privacy.spent_by_all or 0) > privacy.spent:
            words += f" That is for each method alone; all that was trained here adds up to {by_all:.3g}."
    words += " It is for leaving one out; for replacing one, epsilon is about twice that."
    if privacy.level == "row":
        return (
            f"{words} Each member adds noise to its updates, counts, summaries and scores itself, so it holds against "
            "the coordinator too."
        )
    others = "others who do not learn the sample" if privacy.secret_sample else "others"
    return (
        f"{words} The coordinator adds noise to the shared model, so it holds against {others}, but not against the "
        "coordinator."
    )


def outside_the_protection(protection: Protection, is_team: bool) -> list[str]:
    """Returns a sentence for each thing that is released as it is. A robust rule hides nothing, so it has none."""
    privacy = protection.privacy
    hiding = protection.secure_sum or protection.encrypt
    if privacy is None and hiding is None:
        return []
    found = []
    if hiding:
        found += [f"Each member's own update of {label}, as {why}." for label, why in hiding.open.items()]
    found.append("The names and types of each member's columns, and whether a method failed there.")
    if is_team and not (privacy and privacy.level == "row"):
        found.append("Whether two members have the very same rows.")
    if privacy and privacy.level == "row":
        found.append("A person with several rows, for whom epsilon is multiplied by their number.")
        if not is_team:
            found.append("The names of the classes, which a team can take from its dictionary.")
    else:
        whose = "The team's total" if (hiding and hiding.summaries) or not is_team else "Each member's"
        found.append(f"{whose} row counts, summaries of columns and scores in every round, which have no noise.")
        found.append("Each member's final score and gain, rounded, unless it keeps them to itself.")
    if not (privacy and privacy.secret_sample):
        found.append("Who took part in each round, and the traffic.")
    if hiding:
        found.append("A part of a total that only one member adds to, as for a class or a category that it alone has.")
        if hiding.min_members < 3:
            found.append("In a total of two members, each can work out the other's part.")
    if privacy:
        found.append("Each member's own model, which learns from its rows without noise. It is that member's to guard.")
    else:
        found.append("The shared model, which has no noise and can reveal something of the rows that trained it.")
    if not is_team:
        found.append("This report and the run folder: a simulation holds everyone's rows and models in one place.")
    return found
