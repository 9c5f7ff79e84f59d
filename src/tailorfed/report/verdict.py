"""The answer in plain words: does the method chosen on validation beat training alone, and for whom?"""

from __future__ import annotations

from tailorfed.evaluate.results.methods import FinishedMethod
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scores import GainOverAlone, PairedTest
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics.gains import NOT_REPORTED
from tailorfed.report.headline import chance_sentences, headline, member_chance, member_headline, naive_sentences
from tailorfed.report.wording import Audience, Units, counted, featured_method

_RELATIONS = {
    "better": "beats training alone overall",
    "worse": "does worse than training alone overall",
    "within_noise": "is within the noise of training alone",
    "too_few_rows": "has too few test rows to be compared with training alone",
}
_FINDINGS = {"better": "a clear gain", "worse": "a clear loss", "within_noise": "within the noise"}


def verdict(results: Results) -> str:
    """Returns the answer as one paragraph."""
    return " ".join(verdict_sentences(results))


def verdict_sentences(results: Results) -> list[str]:
    """Returns the answer first, then its figures, the clients, the naive answer, and what the scores stand for."""
    name = featured_method(results)
    if name is None:
        why = "No method has scores" if Audience.of(results).team else "Every method failed"
        return [f"{why}, so there is nothing to compare."]
    units = Units.of(results)
    if results.finished[name].test.pooled is None:
        return _without_a_score(results, name, units)
    sentences = [
        *_comparison(results, name, units),
        *naive_sentences(results, name, units),
        *_reference(results, name, units),
    ]
    if results.data.meaning:
        sentences.append(results.data.meaning)
    return sentences


def _without_a_score(results: Results, name: str, units: Units) -> list[str]:
    audience = Audience.of(results)
    method = results.finished[name]
    if audience.team and not audience.member:
        scores = {label: other.test.pooled for label, other in results.finished.items() if other.test.pooled}
        return [
            "Scores stay with the members: each one's own report says whether joining helped it.",
            *chance_sentences(results, name),
            *(f"{label} reaches test {units.label} {units.score(score)}." for label, score in scores.items()),
        ]
    if audience.member and method.gain is not None and member_chance(method) is not None:
        why = f"Your test rows are too few, or too alike, to measure {units.label}."
        return [member_headline(results, name, method.gain), *chance_sentences(results, name), why]
    question = "whether joining paid" if audience.member else "who gains"
    return [f"There are too few test rows to measure {units.label}, so nothing can be said about {question}."]


def _comparison(results: Results, name: str, units: Units) -> list[str]:
    method = results.finished[name]
    audience = Audience.of(results)
    score = units.score(method.test.pooled)
    if method.test.interval:
        score += f" (95% interval {units.score_interval(method.test.interval)})"
    if name == ALONE:
        return [
            f"Only training alone has a result, so there is nothing to compare it with: test {units.label} {score}."
        ]
    gain = method.gain
    if gain is None or gain.pooled is None:
        return [f"{_subject(results, name)} reaches test {units.label} {score}.", _why_no_gain(results, gain)]

    figures = f"Its test {units.label} is {score} against {units.score(results.finished[ALONE].test.pooled)} alone"
    if gain.interval is not None:
        points = " points" if units.percent else ""
        figures += f", a gain of {units.gain(gain.pooled)}{points} ({units.interval(gain.interval)})"
    of_clients = chance_sentences(results, name)
    if audience.member:
        figures += f", on {counted(results.data.n_test, 'row')}."
        return [member_headline(results, name, gain), figures, *of_clients, *_member_choice(results, name)]
    repeated = _repeated_test(method)
    # Few repeats confirm little, so they overrule the first split only where they are clear or contradict it.
    overall = gain.verdict
    if repeated and repeated.verdict and (repeated.verdict != "within_noise" or _contradicts(repeated, gain)):
        overall = repeated.verdict
    if not of_clients:
        of_clients = [f"{_capitalized(_clients(gain.clients, audience.noun))}."]
    return [
        headline(results, name, gain, overall),
        f"{_subject(results, name)} {_relation(results, gain, repeated, units)}.",
        f"{figures}.",
        *of_clients,
    ]


def _why_no_gain(results: Results, gain: GainOverAlone | None) -> str:
    audience = Audience.of(results)
    question = "joining paid" if audience.member else f"any {audience.noun} gains"
    if gain is not None:
        return f"Training alone has no score here, so whether {question} is not known to the team."
    why = "failed" if ALONE in results.methods else "was not run"
    return f"Training alone {why}, so whether {question} is not known."


def _contradicts(repeated: PairedTest, first: GainOverAlone) -> bool:
    """Returns whether the mean gain over the repeats lies outside the first split's interval."""
    return first.interval is not None and not first.interval[0] <= repeated.gain <= first.interval[1]


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _reference(results: Results, featured: str, units: Units) -> list[str]:
    references = [name for name, method in results.finished.items() if method.needs_pooled]
    if not references:
        return []
    if featured in references:
        return [f"{featured} needs all rows in one place."]
    score = units.score(results.finished[references[0]].test.pooled)
    return [f"With all rows in one place, {references[0]} reaches {score}; as a reference, it cannot be chosen."]


def _member_choice(results: Results, name: str) -> list[str]:
    if results.selected_on is None:
        return []
    if results.best_method == ALONE:
        return ["On your validation rows, training alone did best."]
    return [f"On your validation rows, {name} did best."]


def _repeated_test(method: FinishedMethod) -> PairedTest | None:
    """Returns the test against training alone over the repeats, if it has a verdict."""
    test = None if method.repeats is None else method.repeats.against_local
    return test if test and test.verdict else None


def _subject(results: Results, name: str) -> str:
    if name == results.best_method and results.finished[name].search is not None:
        return f"{name}, which gives each {Audience.of(results).noun} its own blend of models,"
    if results.selected_on is None:
        return f"With no validation rows to choose by, {name} is the default; it"
    if results.best_method == ALONE:
        return f"Training alone did best on validation. On the test rows the runner-up, {name},"
    return f"{name}, the best method on validation,"


def _relation(results: Results, first: GainOverAlone, repeated: PairedTest | None, units: Units) -> str:
    relation = _RELATIONS[first.verdict]
    if repeated is None or repeated.verdict is None:
        return relation
    repeats = counted(len(results.seeds), "repeat")
    if repeated.verdict == first.verdict:
        return f"{relation}, both on the first split and over {repeats}"
    mean = units.gain(repeated.gain) + (" points" if units.percent else "")
    return f"{relation} on the first split, but its mean of {mean} over {repeats} is {_FINDINGS[repeated.verdict]}"


def _clients(counts: dict[str, int], noun: str) -> str:
    total = sum(counts.values())
    if counts["too_few_rows"] == total:
        return f"no {noun} has enough test rows to be judged by itself"
    if counts["within_noise"] == total > 1:
        return f"taken one at a time, all {total:,} {noun}s are within the noise of their own test rows"

    def some(verdict: str, singular: str, plural: str) -> str:
        number = counts[verdict]
        if number == 0:
            return f"none {singular}"
        return f"{number:,} {singular if number == 1 else plural}"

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
