"""The first words of a result: does joining help, and does any model beat the naive answer?"""

from __future__ import annotations

from tailorfed.evaluate.results.methods import FinishedMethod
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scores import ClientScore, GainOverAlone
from tailorfed.evaluate.statistics.chance import LIKELY
from tailorfed.report.wording import Audience, Units, chance, client_verdict, counted, gaining_and_losing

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


def headline(results: Results, name: str, gain: GainOverAlone, overall: str) -> str:
    """Returns the headline for a simulation or a team. `overall` is the verdict of all test rows together."""
    method = results.finished[name]
    noun = Audience.of(results).noun
    if _learned_nothing(method, LIKELY):
        verb = "help" if overall == "worse" else "give a useful model"
        return f"Joining does not {verb}: {name} is not clearly better than the naive answer."
    gaining, losing = gaining_and_losing(gain)
    half = len(method.clients) / 2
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


def member_headline(results: Results, name: str, gain: GainOverAlone) -> str:
    """Returns the headline of a member's own results."""
    method = results.finished[name]
    kind = client_verdict(ClientScore(verdict=gain.verdict, chance_of_gain=member_chance(method)))
    if kind != "worse" and _learned_nothing(method, 0.5):  # one member's few rows seldom show a clear lead
        kind = "naive"
    return _JOINING[kind].format(team=Audience.of(results).team, method=name)


def member_chance(method: FinishedMethod) -> float | None:
    """Returns the chance of gain in a member's own results."""
    return next(iter(method.clients.values())).chance_of_gain


def chance_sentences(results: Results, name: str) -> list[str]:
    """Returns what there is to say of the clients' chances of gain under the method."""
    method = results.finished[name]
    audience = Audience.of(results)
    if audience.member:
        value = member_chance(method)
        return [] if value is None else [f"Your chance of gain is {chance(value)}."]
    counts = None if method.gain is None else method.gain.chances
    if counts is None or not counts.total:
        return []

    def some(number: int) -> str:
        if number == 0:
            return "none is"
        return "1 is" if number == 1 else f"{number:,} are"

    total = len(method.clients)
    said = (
        f"Of {counted(total, audience.noun)}, {some(counts.likely)} likely to gain "
        f"(a chance of {LIKELY:.0%} or more) and {some(counts.unlikely)} likely to lose"
    )
    if counts.open:
        said += f"; for {counts.open:,} it is open"
    if unknown := total - counts.total:
        said += f"; {unknown:,} did not say" if audience.team else f"; {unknown:,} cannot be judged"
    if counts.likely and _learned_nothing(method, LIKELY):
        return [f"{said}.", "Such a gain may only mean that it fits less noise than training alone does."]
    return [f"{said}."]


def naive_sentences(results: Results, name: str, units: Units) -> list[str]:
    """Returns how the method compares with the naive answer, which results of the first release lack."""
    against = results.finished[name].against_naive
    if against is None or against.pooled is None or results.naive is None:
        return []
    audience = Audience.of(results)
    whose = "your" if audience.member else f"each {audience.noun}'s"
    said = f"The naive answer ({whose} {results.task.naive_answer}) scores {units.score(results.naive.test.pooled)}"
    if against.pooled <= 0:
        return [f"{said}: in {units.label}, {name} is no better than that."]
    if against.verdict != "better":
        return [f"{said}: in {units.label}, {name} is not clearly better than that."]
    return [f"{said}."]


def no_better_than_naive(results: Results) -> list[str]:
    """Returns the methods whose test score does not exceed the naive answer's."""
    return [name for name, method in results.finished.items() if _loses_to_naive(method)]


def _loses_to_naive(method: FinishedMethod) -> bool:
    against = method.against_naive
    return against is not None and against.pooled is not None and against.pooled <= 0


def _learned_nothing(method: FinishedMethod, needed: float) -> bool:
    """Neither the run's metric nor, with the `needed` chance, the proper score puts it above the naive answer."""
    against = method.against_naive
    if against is None or against.verdict in ("better", "too_few_rows"):
        return False
    if against.chance is None:
        return _loses_to_naive(method)
    return against.chance < needed and (needed > 0.5 or _loses_to_naive(method))
