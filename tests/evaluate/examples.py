"""Small federations, and outcomes fitted to them by ridge regression, for testing evaluation and the report."""

from types import SimpleNamespace

import numpy as np
from evaluate.as_json import build_results

from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import pooled
from tailorfed.evaluate.outcome import CurvePoint, Outcome, Repeat
from tailorfed.tasks import CLASSIFICATION, REGRESSION, choose_metric

METRICS = {metric.name: metric for task in (CLASSIFICATION, REGRESSION) for metric in task.metrics}
FEATURE_NAMES = ("age", "weight", "pressure", "pulse", "glucose", "visits")
FEATURES = len(FEATURE_NAMES)
HOSTILE = (
    "<b>bold</b>",
    "</script><script>window.broken=1</script>",
    "007",
    "7",
    "%{x}",
    "[red]a[/blue]:smile:",
    "\x1b[2Jb\u202e",
    '<img src=x onerror="window.broken=1">',
    "&amp; $x^2$ {{7*7}}",
    "__proto__",
    "2024-01-01",
    "病院" * 30,
    "long " * 60 + "one",
    "long " * 60 + "two",
)


def make_federation(clients=4, classes=2, sizes=(30, 30, 40), seed=0, labels=None, features=FEATURE_NAMES):
    """Clients in three groups, each with its own rule. `classes=0` is regression; a size may be one per client."""
    names = tuple(f"site-{i}" for i in range(clients)) if isinstance(clients, int) else tuple(clients)
    world, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    rules = world.normal(size=(FEATURES, classes or 1)) + 0.5 * world.normal(size=(3, FEATURES, classes or 1))
    centres = world.normal(size=(len(names), FEATURES)) * np.linspace(0.8, 0, FEATURES)

    def rows(size):
        counts = np.broadcast_to(size, len(names))
        owners = np.repeat(np.arange(len(names)), counts)
        x = centres[owners] + rng.normal(size=(len(owners), FEATURES))
        signal = np.einsum("rf,rfc->rc", x, rules[owners % 3]) + 0.6 * rng.normal(size=(len(x), classes or 1))
        y = signal.argmax(1) if classes else signal[:, 0].astype(np.float32)
        return Rows(x.astype(np.float32), y, np.concatenate([[0], np.cumsum(counts)]))

    schema = Schema(
        task="classification" if classes else "regression",
        target="outcome",
        classes=labels or tuple(f"class {c}" for c in range(classes)),
        target_mean=100,
        target_scale=8,
        input_shape=(FEATURES,),
    ).model_copy(update={"inputs": SimpleNamespace(kind="table", feature_names=features)})
    return Federation(names, *map(rows, sizes), schema, notes=("The task was inferred from the target.",))


def fit(federation, metric, pull):
    """Each client's ridge fit, pulled towards the fit of all rows; `pull=0` trains alone."""
    train, schema = federation.train, federation.schema
    targets = 4 * np.eye(schema.outputs)[train.y] - 2 if schema.classes else train.y[:, None]
    grams = np.zeros((len(federation.clients), FEATURES, FEATURES))
    moments = np.zeros((len(federation.clients), FEATURES, schema.outputs))
    np.add.at(grams, train.owners, np.einsum("rf,rg->rfg", train.x, train.x))
    np.add.at(moments, train.owners, np.einsum("rf,rc->rfc", train.x, targets))
    shared = np.linalg.solve(grams.sum(0) + np.eye(FEATURES), moments.sum(0))
    weights = np.linalg.solve(grams + (pull + 0.1) * np.eye(FEATURES), moments + pull * shared)
    start = np.random.default_rng(0).normal(size=shared.shape)

    def outputs(rows, round_):
        return np.einsum("rf,rfc->rc", rows.x, (weights + start * 0.6**round_)[rows.owners]).astype(np.float32)

    def validate(name, round_):
        return pooled(name, outputs(federation.val, round_), federation.val.y, schema)

    sent = 4 * weights.size if pull else 0
    curve = [
        CurvePoint(r, validate(metric, r), validate(schema.task.loss_metric.name, r), 2 * r * sent)
        for r in range(1, 11)
    ]
    return Outcome(
        settings={"pull": pull} if pull else {},
        rounds=10,
        selected_round=9,
        curve=tuple(curve),
        val_outputs=outputs(federation.val, 9),
        test_outputs=outputs(federation.test, 9),
        bytes_up=10 * sent,
        bytes_down=10 * sent,
    )


def make_repeat(metric=None, pulls=None, seed=0, **options):
    """A pull of None makes a method that failed."""
    federation = make_federation(seed=seed, **options)
    metric = choose_metric(metric, federation.schema.task).name
    outcomes = {
        name: Outcome({}, error="The loss was not finite in round 3.")
        if pull is None
        else fit(federation, metric, pull)
        for name, pull in (pulls or {"local": 0, "fedavg": 1e5, "ditto": 15}).items()
    }
    return Repeat(seed, federation, outcomes)


def make_results(metric=None, repeats=1, about=None, **options):
    runs = [make_repeat(metric, seed=seed, **options) for seed in range(repeats)]
    return build_results(runs, choose_metric(metric, runs[0].federation.schema.task).name, about or {})


def grouped_weights(clients, groups=3):
    """A collaboration picture with a dominant diagonal, in which client i belongs to group i % groups."""
    group = np.arange(clients) % groups
    weights = np.random.default_rng(0).uniform(0.5, 1, (clients, clients)) * np.where(group[:, None] == group, 1, 0.15)
    np.fill_diagonal(weights, 0)
    return 0.2 * weights / weights.sum(1, keepdims=True) + 0.8 * np.eye(clients)
