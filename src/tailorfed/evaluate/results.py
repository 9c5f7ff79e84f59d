"""The contents of results.json. It is a stored format: add keys, and never rename or reuse one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tailorfed.data.federation import Federation
from tailorfed.evaluate.differences import describe_differences
from tailorfed.evaluate.gains import CONFIDENCE, VERDICTS, Gains, paired_gains
from tailorfed.evaluate.metrics import METRICS, by_group, metrics_for, pooled
from tailorfed.evaluate.outcome import Outcome, Repeat
from tailorfed.evaluate.repeats import Scores, compare_with, summarize
from tailorfed.evaluate.selection import ALONE, Validation, rank, validate

FORMAT = 1
IMBALANCED_SHARE = 0.8


def build_results(repeats: list[Repeat], metric: str, about: dict[str, Any]) -> dict[str, Any]:
    """Strict JSON. Scores, clients and curves describe the first repeat, whose models are the ones kept."""
    first = repeats[0]
    federation = first.federation
    finished = {name: outcome for name, outcome in first.outcomes.items() if _failure(outcome) is None}
    validations = {name: validate(name, repeats, metric) for name in finished}
    ranking = rank(validations, metric)
    selected = any(validation.loss is not None for validation in validations.values())

    methods = {name: _training(outcome) for name, outcome in first.outcomes.items()}
    for name, outcome in finished.items():
        baseline = finished.get(ALONE) if name != ALONE else None
        methods[name]["val"] = {"pooled": validations[name].score, "loss": validations[name].loss}
        methods[name].update(_scores(outcome, baseline, federation, metric), repeats=None)
    if len(repeats) > 1 and ranking:
        for name, entry in _across_repeats(repeats, validations, ranking[0], metric).items():
            methods[name]["repeats"] = entry

    return {
        "format": FORMAT,
        "metric": metric,
        "higher_is_better": METRICS[metric].higher_is_better,
        "confidence": CONFIDENCE,
        "best_method": ranking[0] if ranking else None,
        "selected_on": "validation" if selected else None,
        "ranking": ranking,
        "seeds": [int(repeat.seed) for repeat in repeats],
        "notes": [*federation.notes, *_notes(repeats, ranking, selected)],
        "warnings": [*federation.warnings, *_warnings(repeats, list(finished), metric)],
        "run": _plain(about),
        "data": _data(federation),
        "methods": methods,
        "differences": _plain(describe_differences(federation)),
    }


def _failure(outcome: Outcome | None) -> str | None:
    if outcome is None:
        return "It did not run."
    if outcome.error is not None:
        return outcome.error
    if any(side is not None and not np.isfinite(side).all() for side in (outcome.val_outputs, outcome.test_outputs)):
        return "Some of its predictions are not finite numbers. Try a smaller --lr."
    return None


def _test_outputs(outcome: Outcome, federation: Federation) -> np.ndarray:
    return np.zeros((0, federation.schema.outputs)) if outcome.test_outputs is None else outcome.test_outputs


def _data(federation: Federation) -> dict[str, Any]:
    return {
        "task": federation.schema.task,
        "target": federation.schema.target,
        "classes": list(federation.schema.classes),
        "clients": list(federation.clients),
        "n_train": len(federation.train),
        "n_val": len(federation.val),
        "n_test": len(federation.test),
    }


def _training(outcome: Outcome) -> dict[str, Any]:
    error = _failure(outcome)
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
            "curve": [asdict(point) for point in outcome.curve],
        }
    )


def _scores(outcome: Outcome, baseline: Outcome | None, federation: Federation, metric: str) -> dict[str, Any]:
    schema, y, owners, count = federation.schema, federation.test.y, federation.test.owners, len(federation.clients)
    outputs = _test_outputs(outcome, federation)
    of_clients = {name: by_group(name, outputs, y, schema, owners, count) for name in metrics_for(schema.task)}
    metrics = {
        name: {"pooled": pooled(name, outputs, y, schema), **_over_clients(scores, METRICS[name].sign)}
        for name, scores in of_clients.items()
    }
    columns: dict[str, list[Any]] = {
        "test": _nullable(of_clients[metric]),
        "n_train": federation.train.sizes.tolist(),
        "n_val": federation.val.sizes.tolist(),
        "n_test": federation.test.sizes.tolist(),
    }
    gain = None
    if baseline is None:
        columns.update({key: [None] * count for key in ("gain", "interval", "verdict")})
    else:
        alone = _test_outputs(baseline, federation)
        each = paired_gains(metric, outputs, alone, y, schema, owners, count)
        together = paired_gains(metric, outputs, alone, y, schema, np.zeros_like(owners), 1)
        columns.update(gain=_nullable(each.gain), interval=_intervals(each), verdict=each.verdicts.tolist())
        gain = {
            "pooled": _nullable(together.gain)[0],
            "interval": _intervals(together)[0],
            "verdict": str(together.verdicts[0]),
            "mean": _over_clients(each.gain, 1)["mean"],
            "clients": {verdict: columns["verdict"].count(verdict) for verdict in VERDICTS},
        }
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    clients = dict(zip(federation.clients, rows, strict=True))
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
        if _failure(repeat.outcomes.get(name)) is not None:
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


def _notes(repeats: list[Repeat], ranking: list[str], selected: bool) -> list[str]:
    notes = []
    if ranking and not selected:
        notes.append(
            f"There are no validation rows, so nothing was selected: the last round counts, and {ranking[0]} is the "
            "default method because of its place in the list, not its score."
        )
    test, others = repeats[0].federation.test, [repeat.federation.test for repeat in repeats[1:]]
    if others and all(np.array_equal(test.y, other.y) and np.array_equal(test.x, other.x) for other in others):
        notes.append(
            "Every repeat has the same test rows, so their spread shows the luck of training, not of the split."
        )
    return notes


def _warnings(repeats: list[Repeat], finished: list[str], metric: str) -> list[str]:
    federation = repeats[0].federation
    warnings = []
    if metric == "accuracy":
        shares = np.bincount(federation.train.y) / len(federation.train)
        if shares.max() >= IMBALANCED_SHARE:
            warnings.append(
                f"Always answering {federation.schema.classes[shares.argmax()]!r} is right for {shares.max():.1%} of "
                "the training rows, so accuracy can hide a model that misses the rarer classes. Try --metric auc."
            )
    for name in finished:
        for number, repeat in enumerate(repeats, start=1):
            if (error := _failure(repeat.outcomes.get(name))) is not None:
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
