"""The answer in plain words: does the method chosen on validation beat training alone, and for whom?"""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.gains import NOT_REPORTED
from tailorfed.evaluate.selection import ALONE
from tailorfed.report.wording import Audience, Units, counted, featured_method

_RELATIONS = {
    "better": "beats training alone overall",
    "worse": "does worse than training alone overall",
    "within_noise": "is within the noise of training alone",
    "too_few_rows": "has too few test rows to be compared with training alone",
}
_JOINING = {
    "better": "Joining {team} paid: on your test rows, {method} beats training alone.",
    "worse": "Joining {team} did not pay: on your test rows, {method} does worse than training alone.",
    "within_noise": "Joining {team} made no clear difference: on your test rows, {method} is within the noise of "
    "training alone.",
    "too_few_rows": "You have too few test rows to tell whether joining {team}, with {method}, paid.",
}


def verdict(results: dict[str, Any]) -> str:
    return " ".join(verdict_sentences(results))


def verdict_sentences(results: dict[str, Any]) -> list[str]:
    """The answer first, then its figures, then the clients."""
    name, audience = featured_method(results), Audience.of(results)
    if name is None:
        why = "No method has scores" if audience.team else "Every method failed"
        return [f"{why}, so there is nothing to compare."]
    method, units = results["methods"][name], Units.of(results)
    if method["test"]["pooled"] is None:
        question = "whether joining paid" if audience.member else "who gains"
        return [f"There are too few test rows to measure {units.label}, so nothing can be said about {question}."]
    score = f"{units.label} {units.score(method['test']['pooled'])}"
    if name == ALONE:
        return [f"Only training alone has a result (test {score}), so there is nothing to compare it with."]
    if method["gain"] is None:
        why = "failed" if ALONE in results["methods"] else "was not run"
        question = "joining paid" if audience.member else f"any {audience.noun} gains"
        return [
            f"{_subject(results, name)} reaches test {score}.",
            f"Training alone {why}, so whether {question} is not known.",
            *_reference(results, name, units),
        ]

    gain, alone = method["gain"], results["methods"][ALONE]
    figures = f"Its test {units.label} is {units.score(method['test']['pooled'])}"
    figures += f" against {units.score(alone['test']['pooled'])} alone"
    if gain["interval"] is not None:
        points = " points" if units.percent else ""
        figures += f" (gain {units.gain(gain['pooled'])}{points}, 95% interval {units.interval(gain['interval'])})"
    if audience.member:
        answer = _JOINING[gain["verdict"]].format(team=audience.team, method=name)
        return [answer, f"{figures}, on {counted(results['data']['n_test'], 'row')}.", *_own_choice(results, name)]
    answer = f"{_subject(results, name)} {_relation(results, method, units)}."
    return [answer, f"{figures}; {_clients(gain['clients'], audience.noun)}.", *_reference(results, name, units)]


def _reference(results: dict[str, Any], featured: str, units: Units) -> list[str]:
    pooled = [name for name in results["ranking"] if results["methods"][name].get("needs_pooled")]
    if not pooled:
        return []
    if featured in pooled:
        return [f"{featured} needs all rows in one place."]
    score = units.score(results["methods"][pooled[0]]["test"]["pooled"])
    return [f"With all rows in one place, {pooled[0]} reaches {score}; as a reference, it cannot be chosen."]


def _own_choice(results: dict[str, Any], name: str) -> list[str]:
    if results["selected_on"] is None or _is_a_search(results, name):
        return []
    if results["best_method"] == ALONE:
        return ["On your validation rows, training alone did best."]
    return [f"On your validation rows, {name} did best."]


def _repeated_test(method: dict[str, Any]) -> dict[str, Any] | None:
    test = (method["repeats"] or {}).get("against_local")
    return test if test and test["verdict"] else None


def _is_a_search(results: dict[str, Any], name: str) -> bool:
    return name == results["best_method"] and "search" in results["methods"][name]


def _subject(results: dict[str, Any], name: str) -> str:
    if _is_a_search(results, name):
        return f"{name}, which gives each {Audience.of(results).noun} its own blend of models,"
    if results["selected_on"] is None:
        return f"With no validation rows to choose by, {name} is the default; it"
    if results["best_method"] == ALONE:
        return f"Training alone did best on validation. On the test rows the runner-up, {name},"
    return f"{name}, the best method on validation,"


def _relation(results: dict[str, Any], method: dict[str, Any], units: Units) -> str:
    first, repeated = method["gain"]["verdict"], _repeated_test(method)
    if repeated is None:
        return _RELATIONS[first]
    repeats = counted(len(results["seeds"]), "repeat")
    if repeated["verdict"] == first:
        return f"{_RELATIONS[first]}, both on the first split and over {repeats}"
    mean = units.gain(repeated["gain"]) + (" points" if units.percent else "")
    finding = {"better": "a clear gain", "worse": "a clear loss", "within_noise": "within the noise"}[
        repeated["verdict"]
    ]
    return f"{_RELATIONS[first]} on the first split, but its mean of {mean} over {repeats} is {finding}"


def _clients(counts: dict[str, int], noun: str) -> str:
    total = sum(counts.values())
    if counts["too_few_rows"] == total:
        return f"no {noun} has enough test rows to be judged by itself"
    if counts["within_noise"] == total > 1:
        return f"taken one at a time, all {total:,} {noun}s are within the noise of their own test rows"

    def some(verdict: str, singular: str, plural: str) -> str:
        number = counts[verdict]
        return f"{number:,} {singular if number == 1 else plural}" if number else f"none {singular}"

    parts = [some("better", "clearly gains", "clearly gain"), some("worse", "clearly loses", "clearly lose")]
    if counts["within_noise"]:
        parts.append(some("within_noise", "is within the noise", "are within the noise"))
    if counts["too_few_rows"]:
        parts.append(some("too_few_rows", "has too few test rows", "have too few test rows"))
    if counts.get(NOT_REPORTED):
        parts.append(some(NOT_REPORTED, "has not reported", "have not reported"))
    sentence = f"of {counted(total, noun)}, {', '.join(parts[:-1])} and {parts[-1]}"
    # 95% intervals call 1 client in 40 better, and as many worse, even if the method changes nothing.
    chance = (total - counts["too_few_rows"] - counts.get(NOT_REPORTED, 0)) // 40
    if any(0 < counts[side] <= 3 * chance for side in ("better", "worse")):
        sentence += f" (chance alone could put about {chance:,} on each side)"
    return sentence
