"""The first words of a result: does joining help, and does any model beat the naive answer?"""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.statistics.chance import LIKELY
from tailorfed.report.wording import Audience, Units, chance, client_verdict, gaining_and_losing, naive_answer

_JOINING = {
    "better": "Joining {team} paid: on your test rows, {method} beats training alone.",
    "worse": "Joining {team} did not pay: on your test rows, {method} does worse than training alone.",
    "within_noise": "Joining {team} made no clear difference: on your test rows, {method} is within the noise of "
    "training alone.",
    "too_few_rows": "You have too few test rows to tell whether joining {team}, with {method}, paid.",
    "likely": "Joining {team} probably paid: {method} is likely to beat training alone.",
    "unlikely": "Joining {team} probably did not pay: {method} is unlikely to beat training alone.",
    "naive": "Joining {team} did not give you a useful model: {method} is no better than the naive answer.",
}


def headline(results: dict[str, Any], name: str, overall: str) -> str:
    """For a simulation or a team. `overall` is the verdict of all test rows together."""
    method = results["methods"][name]
    noun = Audience.of(results).noun
    if _learned_nothing(method, LIKELY):
        verb = "help" if overall == "worse" else "give a useful model"
        return f"Joining does not {verb}: {name} is not clearly better than the naive answer."
    gaining, losing = gaining_and_losing(method["gain"])
    half = len(method["clients"]) / 2
    some = f"{'most' if gaining > half else 'some'} {noun}s"
    if overall == "better" and losing:
        return f"Joining helps overall, but not every {noun}."
    if overall == "better":
        return "Joining helps." if gaining > half else "Joining helps overall."
    if overall == "worse":
        return f"Joining helps {some}, but does harm overall." if gaining else "Joining does not help."
    if gaining and losing:
        return f"Joining helps {some}, and not others."
    if gaining:
        return f"Joining probably helps {some}."
    if losing > half:
        return "Joining probably does not help."
    if overall == "too_few_rows":
        return "There are too few test rows to tell whether joining helps."
    return "Joining makes no clear difference."


def member_headline(results: dict[str, Any], name: str) -> str:
    method = results["methods"][name]
    kind = client_verdict({"verdict": method["gain"]["verdict"], "chance_of_gain": own_chance(method)})
    if kind != "worse" and _learned_nothing(method, 0.5):  # one member's few rows seldom show a clear lead
        kind = "naive"
    return _JOINING[kind].format(team=Audience.of(results).team, method=name)


def own_chance(method: dict[str, Any]) -> float | None:
    """In a member's own results."""
    return next(iter(method["clients"].values())).get("chance_of_gain")


def chance_sentences(results: dict[str, Any], name: str) -> list[str]:
    method = results["methods"][name]
    audience = Audience.of(results)
    if audience.member:
        own = own_chance(method)
        return [] if own is None else [f"Your chance of gain is {chance(own)}."]
    counts = method["gain"].get("chances")
    if not counts or not sum(counts.values()):
        return []

    def some(number: int) -> str:
        return f"{number:,} {'is' if number == 1 else 'are'}" if number else "none is"

    total = len(method["clients"])
    said = (
        f"Of {total:,} {audience.noun}{'s' * (total > 1)}, {some(counts['likely'])} likely to gain "
        f"(a chance of {LIKELY:.0%} or more) and {some(counts['unlikely'])} likely to lose"
    )
    if counts["open"]:
        said += f"; for {counts['open']:,} it is open"
    if unknown := total - sum(counts.values()):
        said += f"; {unknown:,} did not say" if audience.team else f"; {unknown:,} cannot be judged"
    if counts["likely"] and _learned_nothing(method, LIKELY):
        return [f"{said}.", "Such a gain may only mean that it fits less noise than training alone does."]
    return [f"{said}."]


def naive_sentences(results: dict[str, Any], name: str, units: Units) -> list[str]:
    """Results of the first release have no naive answer."""
    against = results["methods"][name].get("against_naive")
    if not against or against["pooled"] is None:
        return []
    audience = Audience.of(results)
    whose = "your" if audience.member else f"each {audience.noun}'s"
    said = (
        f"The naive answer ({whose} {naive_answer(results)}) scores {units.score(results['naive']['test']['pooled'])}"
    )
    if against["pooled"] <= 0:
        return [f"{said}: in {units.label}, {name} is no better than that."]
    if against["verdict"] != "better":
        return [f"{said}: in {units.label}, {name} is not clearly better than that."]
    return [f"{said}."]


def no_better_than_naive(results: dict[str, Any]) -> list[str]:
    """The methods whose test score does not exceed the naive answer's."""
    gains = {name: (results["methods"][name].get("against_naive") or {}).get("pooled") for name in results["ranking"]}
    return [name for name, gain in gains.items() if gain is not None and gain <= 0]


def _learned_nothing(method: dict[str, Any], needed: float) -> bool:
    """Neither the run's metric nor, with the `needed` chance, a proper score puts it above the naive answer."""
    against = method.get("against_naive")
    if not against or against["verdict"] in ("better", "too_few_rows"):
        return False
    if against["chance"] is None:
        return bool(against["pooled"] <= 0)
    return bool(against["chance"] < needed and (needed > 0.5 or against["pooled"] <= 0))
