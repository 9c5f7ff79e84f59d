"""Builds `Results` from rows that are at hand: all clients' in a simulation, or one member's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailorfed.data import phrases
from tailorfed.data.federation import Federation
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.outcome import Repeat, failure
from tailorfed.evaluate.people import count_training_people
from tailorfed.evaluate.results.assemble import assemble, describe_data
from tailorfed.evaluate.results.differences import describe_differences
from tailorfed.evaluate.results.methods import FinishedMethod, MethodScores
from tailorfed.evaluate.results.model import Results, RunInfo
from tailorfed.evaluate.results.repeats import compare_with, summarize
from tailorfed.evaluate.results.scorer import Scorer
from tailorfed.evaluate.results.scores import ClientScore, Repeats
from tailorfed.evaluate.results.stored import as_plain_json
from tailorfed.evaluate.results.time_to_event import describe_rows, has_time_to_event
from tailorfed.evaluate.selection import ALONE, RELATIVE_RANKING, Validation, validate
from tailorfed.evaluate.statistics import chance


def build_results(
    repeats: list[Repeat],
    metric: str,
    about: Mapping[str, Any],
    *,
    show_small: bool = False,
    team_gains: Mapping[str, Sequence[float]] | None = None,
    counted: bool = False,
) -> Results:
    """Scores every method. Scores, clients and curves describe the first repeat, whose models are the ones kept.

    Args:
        repeats: Every method's outcome on each split.
        metric: The name of the run's metric.
        about: The fields of `RunInfo`.
        show_small: Whether clients with few people get figures too. A member always sees its own scores.
        team_gains: For a member, the team's `gain_sums` by method.
        counted: Whether that member's own gains are among them.
    """
    first = repeats[0]
    federation = first.federation
    run = RunInfo.model_validate(as_plain_json(about))
    shows_small = show_small or run.is_of_a_member
    scorer = Scorer(federation, metric, shows_small)
    scores = _score_methods(first, scorer, team_gains or {}, counted)
    validations = {name: validate(name, repeats, metric) for name in scores}
    rows = [len(federation.train), len(federation.val), len(federation.test)]
    results = assemble(
        first.outcomes,
        validations,
        scores,
        federation.schema.task,
        metric,
        seeds=[int(repeat.seed) for repeat in repeats],
        notes=[*federation.notes, *withheld_notes(scorer)],
        warnings=[*federation.warnings, *_warnings(repeats, list(scores), metric, run)],
        run=run,
        data=describe_data(federation.schema, federation.clients, rows, federation.split),
        naive=scorer.naive_scores(),
        differences=describe_differences(federation, show_small),
        planted=federation.planted,
    )
    if has_time_to_event(federation.schema):
        outputs = {name: first.outcomes[name].outputs_on_test(federation) for name in scores}
        results.time_to_event = describe_rows(federation, outputs)
    results.notes += _repeat_notes(repeats)
    if any(validation.relative is not None for validation in validations.values()):
        results.notes.append(RELATIVE_RANKING)
    if len(repeats) > 1 and scores:
        scorers = [scorer, *(Scorer(repeat.federation, metric, show_small) for repeat in repeats[1:])]
        _add_repeats(results, repeats, scorers, validations)
    if not shows_small:
        for method in results.finished.values():
            withhold_small_clients(method, federation)
    return results


def withhold_small_clients(method: FinishedMethod, federation: Federation) -> None:
    """Blanks the numbers that a method shows of clients with few people in their training rows."""
    numbers = [diagnostic.clients for diagnostic in method.shown.values() if diagnostic.clients is not None]
    if not numbers:
        return
    is_small = count_training_people(federation) < FEWEST_PEOPLE
    small = [federation.clients[client] for client in np.flatnonzero(is_small)]
    for by_client in numbers:
        by_client.update(dict.fromkeys(small))


def _score_methods(
    repeat: Repeat, scorer: Scorer, team_gains: Mapping[str, Sequence[float]], counted: bool
) -> dict[str, MethodScores]:
    """Returns the test scores of the methods that finished."""
    finished = {name: outcome for name, outcome in repeat.outcomes.items() if failure(outcome) is None}
    outputs = {name: outcome.outputs_on_test(repeat.federation) for name, outcome in finished.items()}
    scores = {}
    for name in finished:
        team_sums = team_gains.get(name)
        if team_sums is not None and len(team_sums) != chance.SUMS_SIZE:
            team_sums = None
        alone = None if name == ALONE else outputs.get(ALONE)
        compared = scorer.scores(outputs[name], alone, team_sums, counted)
        scores[name] = MethodScores(**compared.given_fields(), against_naive=scorer.against_naive(outputs[name]))
    return scores


def _add_repeats(
    results: Results, repeats: list[Repeat], scorers: list[Scorer], validations: Mapping[str, Validation]
) -> None:
    """Compares each method with training alone and with the best one, over all repeats."""

    def test_score(name: str, repeat: Repeat, scorer: Scorer) -> float | None:
        if failure(repeat.outcomes.get(name)) is not None:
            return None
        return scorer.pooled(results.metric, repeat.outcomes[name].outputs_on_test(repeat.federation))

    scores = {name: [test_score(name, *pair) for pair in zip(repeats, scorers, strict=True)] for name in validations}
    test_to_train = float(np.mean([len(repeat.federation.test) / len(repeat.federation.train) for repeat in repeats]))
    sign = 1 if results.higher_is_better else -1
    against_alone = compare_with(ALONE, scores, sign, test_to_train) if ALONE in scores else {}
    against_best = compare_with(results.ranking[0], scores, sign, test_to_train)
    for name, method in results.finished.items():
        method.repeats = Repeats(
            test=summarize(scores[name]),
            val=summarize(validations[name].scores),
            against_local=against_alone.get(name),
            against_best=against_best.get(name),
            clients=[_client_scores(name, *pair) for pair in zip(repeats[1:], scorers[1:], strict=True)],
        )


def _client_scores(name: str, repeat: Repeat, scorer: Scorer) -> dict[str, ClientScore]:
    def outputs(label: str) -> np.ndarray | None:
        outcome = repeat.outcomes.get(label)
        return None if outcome is None or failure(outcome) else outcome.outputs_on_test(repeat.federation)

    ours = outputs(name)
    return {} if ours is None else scorer.scores(ours, None if name == ALONE else outputs(ALONE)).clients


def _repeat_notes(repeats: list[Repeat]) -> list[str]:
    test = repeats[0].federation.test
    others = [repeat.federation.test for repeat in repeats[1:]]
    if others and all(np.array_equal(test.y, other.y) and np.array_equal(test.x, other.x) for other in others):
        return ["Every repeat has the same test rows, so their spread shows the luck of training, not of the split."]
    return []


def withheld_notes(scorer: Scorer) -> list[str]:
    """Returns a note on the clients whose scores are left out, if there are any."""
    if not scorer.withheld:
        return []
    clients = phrases.counted(scorer.withheld, "client")
    also = "" if scorer.pools_all else ", also from the pooled scores"
    return [
        f"The scores of {clients} with fewer than {FEWEST_PEOPLE} people in the test rows "
        f"are left out{also}. --show-small-clients reports them."
    ]


def _warnings(repeats: list[Repeat], finished: list[str], metric: str, run: RunInfo) -> list[str]:
    federation = repeats[0].federation
    task = federation.schema.task
    warnings = []
    if warning := task.metric_warning(task.metric(metric), federation.train.y, federation.schema, run.team is not None):
        warnings.append(warning)
    for name in finished:
        for number, repeat in enumerate(repeats, start=1):
            if (error := failure(repeat.outcomes.get(name))) is not None:
                warnings.append(f"{name} failed in repeat {number} of {len(repeats)}: {error}")
    return warnings
