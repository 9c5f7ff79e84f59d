"""The contents of results.json. It is a stored format: add keys, and never rename or reuse one."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tailorfed.core.search import SEARCH
from tailorfed.data import phrases
from tailorfed.data.federation import Federation, SplitDescription
from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.outcome import CurvePoint, Outcome, Repeat
from tailorfed.evaluate.people import count_training_people
from tailorfed.evaluate.results.differences import describe_differences
from tailorfed.evaluate.results.groups import GROUP, describe_groups
from tailorfed.evaluate.results.repeats import Scores, compare_with, summarize
from tailorfed.evaluate.results.scorer import SPLITS, Scorer, nullable, outputs_on_test, score_outcome, split_sizes
from tailorfed.evaluate.results.search import describe_search
from tailorfed.evaluate.selection import ALONE, RELATIVE_RANKING, Validation, rank, validate
from tailorfed.evaluate.statistics import chance
from tailorfed.evaluate.statistics.gains import CONFIDENCE
from tailorfed.tasks import Metric

__all__ = ["FORMAT", "assemble", "build_results", "describe_data", "failure", "score_outcome", "withhold_small_clients"]

FORMAT = 1


def build_results(
    repeats: list[Repeat],
    metric: str,
    about: dict[str, Any],
    *,
    show_small: bool = False,
    team_gains: Mapping[str, Sequence[float]] | None = None,
    counted: bool = False,
) -> dict[str, Any]:
    """Strict JSON. Scores, clients and curves describe the first repeat, whose models are the ones kept.

    With `show_small` there are figures of clients with few people too; a member always sees its own scores. A member
    passes the `team_gains` that it got, and whether its own gains were `counted` in them.
    """
    first = repeats[0]
    federation = first.federation
    finished = {
        name: outputs_on_test(outcome, federation) for name, outcome in first.outcomes.items() if not failure(outcome)
    }
    validations = {name: validate(name, repeats, metric) for name in finished}
    is_member = "member" in (about.get("team") or {})
    scorer = Scorer(federation, metric, show_small or is_member)
    scores = {}
    for name, outputs in finished.items():
        team_sums = (team_gains or {}).get(name)
        if team_sums is not None and len(team_sums) != chance.SUMS_SIZE:
            team_sums = None
        scores[name] = scorer.scores(outputs, finished.get(ALONE) if name != ALONE else None, team_sums, counted)
        scores[name]["against_naive"] = scorer.against_naive(outputs)
    results = assemble(
        first.outcomes,
        validations,
        scores,
        federation.schema.task.metric(metric),
        seeds=[int(repeat.seed) for repeat in repeats],
        notes=[*federation.notes, *_withheld_notes(scorer)],
        warnings=[*federation.warnings, *_warnings(repeats, list(finished), metric, about)],
        about=about,
        data=describe_data(federation.schema, federation.clients, split_sizes(federation), federation.split),
        differences=describe_differences(federation, show_small),
        naive=scorer.naive_scores(),
        planted=federation.planted,
    )
    results["notes"] += _repeat_notes(repeats)
    if any(validation.relative is not None for validation in validations.values()):
        results["notes"].append(RELATIVE_RANKING)
    if len(repeats) > 1 and finished:
        scorers = [scorer, *(Scorer(repeat.federation, metric, show_small) for repeat in repeats[1:])]
        for name, entry in _across_repeats(repeats, scorers, validations, results["best_method"], metric).items():
            results["methods"][name]["repeats"] = entry
    if not (show_small or is_member):
        for method in results["methods"].values():
            withhold_small_clients(method.get("shown", {}), federation)
    return results


def withhold_small_clients(shown: dict[str, Any], federation: Federation) -> None:
    """Blanks the numbers that a method shows of clients with few people in their training rows."""
    is_small = count_training_people(federation) < FEWEST_PEOPLE
    small = [federation.clients[client] for client in np.flatnonzero(is_small)]
    for entry in shown.values():
        if "clients" in entry:
            entry["clients"].update(dict.fromkeys(small))


def assemble(
    outcomes: Mapping[str, Outcome],
    validations: dict[str, Validation],
    scores: dict[str, dict[str, Any]],
    metric: Metric,
    *,
    seeds: list[int],
    notes: list[str],
    warnings: list[str],
    about: dict[str, Any],
    data: dict[str, Any],
    differences: dict[str, Any] | None,
    naive: dict[str, Any] | None = None,
    planted: Sequence[Sequence[str]] | None = None,
) -> dict[str, Any]:
    """`validations` and `scores` are of the methods that finished, whether they come from rows or from sums."""
    ranking = rank(validations, metric)
    if any(name != ALONE and not outcomes[name].needs_pooled for name in ranking):  # references cannot be deployed
        ranking.sort(key=lambda name: outcomes[name].needs_pooled)
    searched = any(SEARCH in outcomes[name].pictures for name in ranking[:1])
    selected = any(validation.loss is not None for validation in validations.values())
    methods = {name: _training(outcome) for name, outcome in outcomes.items()}
    for name, validation in validations.items():
        methods[name].update(val={"pooled": validation.score, "loss": validation.loss}, **scores[name], repeats=None)
        shown = _shown(outcomes[name], data["clients"])
        if (numbers := outcomes[name].pictures.get(GROUP)) is not None and len(data["clients"]) > 1:
            methods[name]["groups"] = describe_groups(numbers, data["clients"], planted)
            shown.pop(GROUP, None)
        if SEARCH in outcomes[name].pictures:
            methods[name]["search"] = describe_search(outcomes[name].pictures, data["clients"])
        if shown:
            methods[name]["shown"] = shown
    return {
        "format": FORMAT,
        "date": datetime.date.today().isoformat(),
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
        "confidence": CONFIDENCE,
        "best_method": ranking[0] if ranking else None,
        "selected_on": "validation" if selected else None,
        "ranking": ranking,
        "seeds": seeds,
        "notes": [*notes, *_selection_notes(ranking, selected or searched, about)],
        "warnings": warnings,
        "run": _plain(about),
        "data": data,
        "naive": naive,
        "methods": methods,
        "differences": _plain(differences),
    }


def failure(outcome: Outcome | None) -> str | None:
    if outcome is None:
        return "It did not run."
    if outcome.error is not None:
        return outcome.error
    if any(side is not None and not np.isfinite(side).all() for side in (outcome.val_outputs, outcome.test_outputs)):
        return "Some of its predictions are not finite numbers. Try a smaller --lr."
    return None


def describe_data(schema: Schema, clients: Sequence[str], sizes: np.ndarray, split: SplitDescription) -> dict[str, Any]:
    """`sizes` is [3, clients], in the order of `SPLITS`."""
    return {
        "task": schema.task,
        "target": schema.target,
        "classes": list(schema.classes),
        "clients": list(clients),
        **dict(zip(SPLITS, sizes.sum(axis=1).tolist(), strict=True)),
        "split": {"group": split.group, "time": split.time},
        "meaning": split.meaning,
    }


def _training(outcome: Outcome) -> dict[str, Any]:
    error = failure(outcome)
    status = {"status": "ok", "selected_round": outcome.selected_round}
    return _plain(
        {
            **(status if error is None else {"status": "failed", "error": error}),
            "rounds": outcome.rounds,
            "settings": outcome.settings,
            "executor": outcome.executor,
            "seconds": outcome.seconds,
            "bytes": {"up": outcome.bytes_up, "down": outcome.bytes_down},
            "notes": outcome.notes,
            "curve": [_point(point) for point in outcome.curve],
            "simulated": outcome.simulated,
            **({"needs_pooled": True} if outcome.needs_pooled else {}),
        }
    )


def _shown(outcome: Outcome, clients: Sequence[str]) -> dict[str, Any]:
    """Numbers with their values by client. Of images, only their meaning."""
    shown: dict[str, Any] = {}
    for name, meaning in outcome.shows.items():
        if (values := outcome.pictures.get(name)) is not None and values.shape == (len(clients),):
            whole = np.array_equal(values, values.round(), equal_nan=True)
            numbers = [int(value) if whole and value is not None else value for value in nullable(values)]
            shown[name] = {"meaning": meaning, "clients": dict(zip(clients, numbers, strict=True))}
        elif any(key.startswith(f"{name}/") for key in outcome.pictures):
            shown[name] = {"meaning": meaning}
    return shown


def _point(point: CurvePoint) -> dict[str, Any]:
    """The clock's keys are there only where one was simulated."""
    return {key: value for key, value in asdict(point).items() if value is not None or key in ("val", "val_loss")}


def _across_repeats(
    repeats: list[Repeat], scorers: list[Scorer], validations: dict[str, Validation], best: str, metric: str
) -> dict[str, Any]:
    def test_score(name: str, repeat: Repeat, scorer: Scorer) -> float | None:
        if failure(repeat.outcomes.get(name)) is not None:
            return None
        return scorer.pooled(metric, outputs_on_test(repeat.outcomes[name], repeat.federation))

    scores: dict[str, Scores] = {
        name: [test_score(name, *pair) for pair in zip(repeats, scorers, strict=True)] for name in validations
    }
    test_to_train = float(np.mean([len(repeat.federation.test) / len(repeat.federation.train) for repeat in repeats]))
    sign = repeats[0].federation.schema.task.metric(metric).sign
    against_local = compare_with(ALONE, scores, sign, test_to_train) if ALONE in scores else {}
    against_best = compare_with(best, scores, sign, test_to_train)
    return {
        name: {
            "test": summarize(scores[name]),
            "val": summarize(validations[name].scores),
            "against_local": against_local.get(name),
            "against_best": against_best.get(name),
        }
        for name in scores
    }


def _selection_notes(ranking: list[str], selected: bool, about: dict[str, Any]) -> list[str]:
    if selected or not ranking:
        return []
    if "member" in (about.get("team") or {}):  # the rounds were the team's to select
        return [f"You have no validation rows, so {ranking[0]} is the default because of its place in the list."]
    return [
        f"There are no validation rows, so nothing was selected: the last round counts, and {ranking[0]} is the "
        "default method because of its place in the list, not its score."
    ]


def _repeat_notes(repeats: list[Repeat]) -> list[str]:
    test = repeats[0].federation.test
    others = [repeat.federation.test for repeat in repeats[1:]]
    if others and all(np.array_equal(test.y, other.y) and np.array_equal(test.x, other.x) for other in others):
        return ["Every repeat has the same test rows, so their spread shows the luck of training, not of the split."]
    return []


def _withheld_notes(scorer: Scorer) -> list[str]:
    if not scorer.withheld:
        return []
    clients = phrases.counted(scorer.withheld, "client")
    also = "" if scorer.pools_all else ", also from the pooled scores"
    return [
        f"The scores of {clients} with fewer than {FEWEST_PEOPLE} people in the test rows "
        f"are left out{also}. --show-small-clients reports them."
    ]


def _warnings(repeats: list[Repeat], finished: list[str], metric: str, about: dict[str, Any]) -> list[str]:
    federation = repeats[0].federation
    warnings = []
    task = federation.schema.task
    if warning := task.metric_warning(
        task.metric(metric), federation.train.y, federation.schema, bool(about.get("team"))
    ):
        warnings.append(warning)
    for name in finished:
        for number, repeat in enumerate(repeats, start=1):
            if (error := failure(repeat.outcomes.get(name))) is not None:
                warnings.append(f"{name} failed in repeat {number} of {len(repeats)}: {error}")
    return warnings


def _plain(value: Any) -> Any:
    """Whatever callers and methods supplied, as strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
