"""The contents of results.json. It is a stored format: add keys, and never rename or reuse one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tailorfed.core.search import SEARCH
from tailorfed.data.federation import Federation
from tailorfed.data.schema import Schema
from tailorfed.evaluate.differences import describe_differences
from tailorfed.evaluate.gains import CONFIDENCE, NOT_REPORTED, VERDICTS, Gains, paired_gains
from tailorfed.evaluate.groups import GROUP, describe_groups
from tailorfed.evaluate.metrics import METRICS, by_group, metrics_for, pooled
from tailorfed.evaluate.outcome import CurvePoint, Outcome, Repeat
from tailorfed.evaluate.repeats import Scores, compare_with, summarize
from tailorfed.evaluate.search import describe_search
from tailorfed.evaluate.selection import ALONE, SHARED, Validation, rank, validate

FORMAT = 1
IMBALANCED_SHARE = 0.8
TEAM_ADVICE = "The report also gives balanced accuracy and AUC."  # a team's metric is not one member's to change
SPLITS = ("n_train", "n_val", "n_test")


def build_results(repeats: list[Repeat], metric: str, about: dict[str, Any]) -> dict[str, Any]:
    """Strict JSON. Scores, clients and curves describe the first repeat, whose models are the ones kept."""
    first = repeats[0]
    federation = first.federation
    finished = {name: outcome for name, outcome in first.outcomes.items() if failure(outcome) is None}
    validations = {name: validate(name, repeats, metric) for name in finished}
    scores = {
        name: score_outcome(outcome, finished.get(ALONE) if name != ALONE else None, federation, metric)
        for name, outcome in finished.items()
    }
    results = assemble(
        first.outcomes,
        validations,
        scores,
        metric,
        seeds=[int(repeat.seed) for repeat in repeats],
        notes=list(federation.notes),
        warnings=[*federation.warnings, *_warnings(repeats, list(finished), metric, about)],
        about=about,
        data=describe_data(federation.schema, federation.clients, _sizes(federation)),
        differences=describe_differences(federation),
        planted=federation.planted,
    )
    results["notes"] += _repeat_notes(repeats)
    if len(repeats) > 1 and finished:
        for name, entry in _across_repeats(repeats, validations, results["best_method"], metric).items():
            results["methods"][name]["repeats"] = entry
    return results


def assemble(
    outcomes: Mapping[str, Outcome],
    validations: dict[str, Validation],
    scores: dict[str, dict[str, Any]],
    metric: str,
    *,
    seeds: list[int],
    notes: list[str],
    warnings: list[str],
    about: dict[str, Any],
    data: dict[str, Any],
    differences: dict[str, Any] | None,
    planted: Sequence[Sequence[str]] | None = None,
) -> dict[str, Any]:
    """`validations` and `scores` are of the methods that finished, whether they come from rows or from sums."""
    ranking = rank(validations, metric)
    if any(name != ALONE and not outcomes[name].needs_pooled for name in ranking):  # references cannot be deployed
        ranking.sort(key=lambda name: outcomes[name].needs_pooled)
    if searched := next((name for name in ranking if SEARCH in outcomes[name].pictures), None):
        # It has already weighed training alone and sharing, on at least as many rows.
        passed = [name for name in ranking[: ranking.index(searched)] if name in (ALONE, SHARED)]
        ranking = [name for name in ranking if name not in passed]
        ranking[ranking.index(searched) + 1 : ranking.index(searched) + 1] = passed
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
        "metric": metric,
        "higher_is_better": METRICS[metric].higher_is_better,
        "confidence": CONFIDENCE,
        "best_method": ranking[0] if ranking else None,
        "selected_on": "validation" if selected else None,
        "ranking": ranking,
        "seeds": seeds,
        "notes": [*notes, *_selection_notes(ranking, selected or searched in ranking[:1], about)],
        "warnings": warnings,
        "run": _plain(about),
        "data": data,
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


def _test_outputs(outcome: Outcome, federation: Federation) -> np.ndarray:
    return np.zeros((0, federation.schema.outputs)) if outcome.test_outputs is None else outcome.test_outputs


def _sizes(federation: Federation) -> np.ndarray:
    return np.array([federation.train.sizes, federation.val.sizes, federation.test.sizes])


def describe_data(schema: Schema, clients: Sequence[str], sizes: np.ndarray) -> dict[str, Any]:
    """`sizes` is [3, clients], in the order of `SPLITS`."""
    return {
        "task": schema.task,
        "target": schema.target,
        "classes": list(schema.classes),
        "clients": list(clients),
        **dict(zip(SPLITS, sizes.sum(axis=1).tolist(), strict=True)),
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
            numbers = [int(value) if whole and value is not None else value for value in _nullable(values)]
            shown[name] = {"meaning": meaning, "clients": dict(zip(clients, numbers, strict=True))}
        elif any(key.startswith(f"{name}/") for key in outcome.pictures):
            shown[name] = {"meaning": meaning}
    return shown


def _point(point: CurvePoint) -> dict[str, Any]:
    """The clock's keys are there only where one was simulated."""
    return {key: value for key, value in asdict(point).items() if value is not None or key in ("val", "val_loss")}


def score_outcome(outcome: Outcome, baseline: Outcome | None, federation: Federation, metric: str) -> dict[str, Any]:
    schema, y, owners, count = federation.schema, federation.test.y, federation.test.owners, len(federation.clients)
    outputs = _test_outputs(outcome, federation)
    of_clients = {name: by_group(name, outputs, y, schema, owners, count) for name in metrics_for(schema.task)}
    of_all = {name: pooled(name, outputs, y, schema) for name in of_clients}
    gains = None
    if baseline is not None:
        alone = _test_outputs(baseline, federation)
        each = paired_gains(metric, outputs, alone, y, schema, owners, count)
        gains = each, paired_gains(metric, outputs, alone, y, schema, np.zeros_like(owners), 1)
    return describe_scores(metric, federation.clients, _sizes(federation), of_clients, of_all, gains)


def describe_scores(
    metric: str,
    names: Sequence[str],
    sizes: np.ndarray,
    of_clients: dict[str, np.ndarray],
    of_all: dict[str, float | None],
    gains: tuple[Gains, Gains] | None,
) -> dict[str, Any]:
    """One method's test scores, by metric, and its `gains`: each client's, then that of all rows together."""
    metrics = {
        name: {"pooled": of_all[name], **_over_clients(scores, METRICS[name].sign)}
        for name, scores in of_clients.items()
    }
    columns: dict[str, list[Any]] = {
        "test": _nullable(of_clients[metric]),
        **dict(zip(SPLITS, sizes.tolist(), strict=True)),
    }
    gain = None
    if gains is None:
        columns.update({key: [None] * len(names) for key in ("gain", "interval", "verdict")})
    else:
        each, together = gains
        kinds = VERDICTS if np.all(each.reported) else (*VERDICTS, NOT_REPORTED)
        columns.update(gain=_nullable(each.gain), interval=_intervals(each), verdict=each.verdicts.tolist())
        gain = {
            "pooled": _nullable(together.gain)[0],
            "interval": _intervals(together)[0],
            "verdict": str(together.verdicts[0]),
            "mean": _over_clients(each.gain, 1)["mean"],
            "clients": {verdict: columns["verdict"].count(verdict) for verdict in kinds},
        }
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    clients = dict(zip(names, rows, strict=True))
    return {"test": dict(metrics[metric]), "metrics": metrics, "gain": gain, "clients": clients}


def _over_clients(scores: np.ndarray, sign: int) -> dict[str, float | None]:
    worst_first = np.sort(scores[np.isfinite(scores)])[::sign]
    if len(worst_first) == 0:
        return {"mean": None, "worst_tenth": None}
    tenth = math.ceil(len(worst_first) / 10)
    return {"mean": float(worst_first.mean()), "worst_tenth": float(worst_first[:tenth].mean())}


def _across_repeats(
    repeats: list[Repeat], validations: dict[str, Validation], best: str, metric: str
) -> dict[str, Any]:
    def test_score(name: str, repeat: Repeat) -> float | None:
        if failure(repeat.outcomes.get(name)) is not None:
            return None
        federation = repeat.federation
        return pooled(metric, _test_outputs(repeat.outcomes[name], federation), federation.test.y, federation.schema)

    scores: dict[str, Scores] = {name: [test_score(name, repeat) for repeat in repeats] for name in validations}
    test_to_train = float(np.mean([len(repeat.federation.test) / len(repeat.federation.train) for repeat in repeats]))
    sign = METRICS[metric].sign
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
    test, others = repeats[0].federation.test, [repeat.federation.test for repeat in repeats[1:]]
    if others and all(np.array_equal(test.y, other.y) and np.array_equal(test.x, other.x) for other in others):
        return ["Every repeat has the same test rows, so their spread shows the luck of training, not of the split."]
    return []


def imbalance_warnings(class_sizes: np.ndarray, schema: Schema, split: str, advice: str) -> list[str]:
    shares = class_sizes / max(class_sizes.sum(), 1)
    if shares.max(initial=0) < IMBALANCED_SHARE:
        return []
    return [
        f"Always answering {schema.classes[shares.argmax()]!r} is right for {shares.max():.1%} of "
        f"the {split} rows, so accuracy can hide a model that misses the rarer classes. {advice}"
    ]


def _warnings(repeats: list[Repeat], finished: list[str], metric: str, about: dict[str, Any]) -> list[str]:
    federation = repeats[0].federation
    warnings = []
    if metric == "accuracy":
        advice = TEAM_ADVICE if about.get("team") else "Try --metric auc."
        warnings += imbalance_warnings(np.bincount(federation.train.y), federation.schema, "training", advice)
    for name in finished:
        for number, repeat in enumerate(repeats, start=1):
            if (error := failure(repeat.outcomes.get(name))) is not None:
                warnings.append(f"{name} failed in repeat {number} of {len(repeats)}: {error}")
    return warnings


def _nullable(values: np.ndarray) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _intervals(gains: Gains) -> list[list[float] | None]:
    bounds = zip(gains.low.tolist(), gains.high.tolist(), strict=True)
    return [[low, high] if math.isfinite(low + high) else None for low, high in bounds]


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
