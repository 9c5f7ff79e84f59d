"""The settings that follow from the data when the user gives none."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tailorfed.core.method import Method
from tailorfed.data.federation import Federation
from tailorfed.data.schema import Task
from tailorfed.evaluate.metrics import choose_metric
from tailorfed.experiment.protecting import with_budget
from tailorfed.experiment.settings import Settings

_ADAM_LR = 0.003
_LARGEST_LR = {"classification": 0.15, "regression": 0.05}
_STABLE_STEP = {"classification": 3.0, "regression": 0.4}  # lr times the inputs' curvature
_SMALLEST_LR = 0.001
_REGRESSION_CLIP = 3.0
_STEPS_PER_CLIENT, _FEWEST_ROUNDS, _MOST_ROUNDS = 1000, 30, 100
_SEARCH_ROUNDS = 60
_CLIENTS_ASKED = 32
_ROWS_ASKED = 128
_ALWAYS_SCORED = 1000  # clients


def with_defaults(settings: Settings, federation: Federation, methods: Iterable[Method] = ()) -> Settings:
    train = federation.train

    def of_client(client: int) -> float | None:
        return steepness(train.x[train.of(client)], settings.batch_size)

    return settle(settings, federation.schema.task, train.sizes, of_client, methods)


def settle(
    settings: Settings,
    task: Task,
    sizes: np.ndarray,
    steepness_of: Callable[[int], float | None],
    methods: Iterable[Method] = (),
) -> Settings:
    """From two numbers for each client: its training rows, and its `steepness`."""
    is_free = not settings.model_fields_set & {"lr", "optimizer"}  # whoever sets either gets just that
    if is_free and _lr(settings, task, sizes, steepness_of) < _SMALLEST_LR:  # unscaled inputs, where SGD would crawl
        settings = settings.model_copy(update={"optimizer": "adam"})
    # Squared error has no bound on its gradient, so one outlier can throw SGD off.
    is_guarded = is_free and task == "regression" and settings.optimizer == "sgd"
    chosen = {
        "metric": choose_metric(settings.metric, task),
        "rounds": settings.rounds
        or max(_rounds(settings, sizes), _SEARCH_ROUNDS * any(own.selects_itself for own in methods)),
        "lr": settings.lr or _lr(settings, task, sizes, steepness_of),
        "clip": _REGRESSION_CLIP * is_guarded if settings.clip is None else settings.clip,
        "eval_every": settings.eval_every or _eval_every(len(sizes), settings.sample),
    }
    return with_budget(settings.model_copy(update=chosen), sizes)


def _rounds(settings: Settings, sizes: np.ndarray) -> int:
    steps = settings.steps or settings.epochs * np.ceil(np.median(sizes[sizes > 0]) / settings.batch_size)
    return int(np.clip(round(_STEPS_PER_CLIENT / steps, -1), _FEWEST_ROUNDS, _MOST_ROUNDS))


def _lr(settings: Settings, task: Task, sizes: np.ndarray, steepness_of: Callable[[int], float | None]) -> float:
    """For SGD, a step that is stable along the inputs' steepest direction, from one number per client."""
    if settings.optimizer == "adam":
        return _ADAM_LR
    holders = np.flatnonzero(sizes)
    asked = holders[:: -(-len(holders) // _CLIENTS_ASKED)]
    known = [own for own in map(steepness_of, asked.tolist()) if own is not None]
    stable = _STABLE_STEP[task] / np.median(known) if known else np.inf
    return float(f"{min(_LARGEST_LR[task], stable):.2g}")


def steepness(x: np.ndarray, batch_size: int) -> float | None:
    """The largest eigenvalue of x'x / n for a batch, with 1 for the bias: the curvature of a linear model's loss."""
    if x.dtype.kind != "f" or not len(x):
        return None
    count = min(len(x), batch_size, _ROWS_ASKED)
    rows = x[np.linspace(0, len(x) - 1, count).astype(int)].reshape(count, -1).astype(np.float64)
    return float(np.linalg.eigvalsh(rows @ rows.T + 1)[-1]) / count


def _eval_every(clients: int, sample: int | None) -> int:
    """In a large population, often enough that scoring everyone costs no more than the rounds between."""
    return 1 if sample is None or clients <= _ALWAYS_SCORED else max(clients // sample, 1)
