"""The answer in plain words: does the method chosen on validation beat training alone, and for whom?"""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics.gains import NOT_REPORTED
from tailorfed.report.headline import chance_sentences, headline, member_headline, naive_sentences, own_chance
from tailorfed.report.wording import Audience, Units, counted, featured_method

_RELATIONS = {
    "better": "beats training alone overall",
    "worse": "does worse than training alone overall",
    "within_noise": "is within the noise of training alone",
    "too_few_rows": "has too few test rows to be compared with training alone",
}


def verdict(results: dict[str, Any]) -> str:
    return " ".join(verdict_sentences(results))


def verdict_sentences(results: dict[str, Any]) -> list[str]:
    """The answer first, then its figures, the clients, the naive answer, and what the scores stand for."""
    name = featured_method(results)
    audience = Audience.of(results)
    if name is None:
        why = "No method has scores" if audience.team else "Every method failed"
        return [f"{why}, so there is nothing to compare."]
    units = Units.of(results)
    if results["methods"][name]["test"]["pooled"] is None:
        return _without_a_score(results, name, units)
    meaning = results["data"].get("meaning")
    return [
        *_comparison(results, name, units),
        *naive_sentences(results, name, units),
        *_reference(results, name, units),
        *([meaning] if meaning else []),
    ]


def _without_a_score(results: dict[str, Any], name: str, units: Units) -> list[str]:
    audience = Audience.of(results)
    if audience.team and not audience.member:
        scores = {other: results["methods"][other]["test"]["pooled"] for other in results["ranking"]}
        return [
            "Scores stay with the members: each one's own report says whether joining helped it.",
            *(chance_sentences(results, name) if results["methods"][name]["gain"] else []),
            *(f"{other} reaches test {units.label} {units.score(own)}." for other, own in scores.items() if own),
        ]
    question = "whether joining paid" if audience.member else "who gains"
    if own_chance(results["methods"][name]) is not None and audience.member:
        why = f"Your test rows are too few, or too alike, to measure {units.label}."
        return [member_headline(results, name), *chance_sentences(results, name), why]
    return [f"There are too few test rows to measure {units.label}, so nothing can be said about {question}."]


def _comparison(results: dict[str, Any], name: str, units: Units) -> list[str]:
    method = results["methods"][name]
    audience = Audience.of(results)
    score = units.score(method["test"]["pooled"])
    if interval := method["test"].get("interval"):
        score += f" (95% interval {units.score_interval(interval)})"
    if name == ALONE:
        return [
            f"Only training alone has a result, so there is nothing to compare it with: test {units.label} {score}."
        ]
    gain = method["gain"]
    if gain is None or gain["pooled"] is None:
        why = "was not run" if ALONE not in results["methods"] else "failed" if gain is None else "has no score here"
        question = "joining paid" if audience.member else f"any {audience.noun} gains"
        return [
            f"{_subject(results, name)} reaches test {units.label} {score}.",
            f"Training alone {why}, so whether {question} is not known{' to the team' * (gain is not None)}.",
        ]

    figures = (
        f"Its test {units.label} is {score} against {units.score(results['methods'][ALONE]['test']['pooled'])} alone"
    )
    if gain["interval"] is not None:
        points = " points" if units.percent else ""
        figures += f", a gain of {units.gain(gain['pooled'])}{points} ({units.interval(gain['interval'])})"
    chances = chance_sentences(results, name)
    if audience.member:
        figures += f", on {counted(results['data']['n_test'], 'row')}."
        return [member_headline(results, name), figures, *chances, *_own_choice(results, name)]
    repeated = _repeated_test(method)
    # Few repeats confirm little, so they overrule the first split only where they are clear or contradict it.
    overall = gain["verdict"]
    if repeated and (repeated["verdict"] != "within_noise" or _contradicts(repeated, gain)):
        overall = repeated["verdict"]
    return [
        headline(results, name, overall),
        f"{_subject(results, name)} {_relation(results, method, units)}.",
        f"{figures}.",
        *(chances or [f"{_capitalized(_clients(gain['clients'], audience.noun))}."]),
    ]


def _contradicts(repeated: dict[str, Any], first: dict[str, Any]) -> bool:
    """Whether the mean gain over the repeats lies outside the first split's interval."""
    return first["interval"] is not None and not first["interval"][0] <= repeated["gain"] <= first["interval"][1]


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _reference(results: dict[str, Any], featured: str, units: Units) -> list[str]:
    pooled = [name for name in results["ranking"] if results["methods"][name].get("needs_pooled")]
    if not pooled:
        return []
    if featured in pooled:
        return [f"{featured} needs all rows in one place."]
    score = units.score(results["methods"][pooled[0]]["test"]["pooled"])
    return [f"With all rows in one place, {pooled[0]} reaches {score}; as a reference, it cannot be chosen."]


def _own_choice(results: dict[str, Any], name: str) -> list[str]:
    if results["selected_on"] is None:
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
    first = method["gain"]["verdict"]
    repeated = _repeated_test(method)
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
