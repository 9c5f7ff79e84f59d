import numpy as np
import pytest
from evaluate.examples import METRICS

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import pooled
from tailorfed.evaluate.tallies import (
    capped_tally,
    check_tally,
    repaired_tally,
    tally,
    tally_scores,
    tally_sensitivity,
    tally_size,
)
from tailorfed.tasks import CLASSIFICATION, REGRESSION, SiteMetric

CASES = [(name, n) for name, of in METRICS.items() for n in ((0,) if of in REGRESSION.metrics else (2, 5))]


def example(classes, rows=600, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    task = "classification" if classes else "regression"
    schema = Schema(task=task, target="y", classes=tuple(map(str, range(classes))), target_scale=8, input_shape=(1,))
    y = rng.integers(classes, size=rows) if classes else rng.normal(size=rows).astype(np.float32)
    signal = np.eye(classes)[y] if classes else y[:, None]
    return (scale * (signal + rng.normal(size=signal.shape))).astype(np.float32), y, schema


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_added_tallies_score_as_the_joined_rows_do(metric, classes):
    outputs, y, schema = example(classes)
    members = np.split(np.arange(len(y)), [0, 1, 40, 300])
    parts = [tally(metric, outputs[rows], y[rows], schema) for rows in members]
    for values in (*parts, sum(parts)):
        check_tally(metric, values, schema)
    assert not parts[0].any()
    assert tally_scores(metric, parts[0], schema) == (None, None)
    score, loss = tally_scores(metric, sum(parts), schema)
    expected = pooled(metric, outputs, y, schema)
    if isinstance(METRICS[metric], SiteMetric):
        own = [(pooled(metric, outputs[rows], y[rows], schema), len(rows)) for rows in members]
        scores, sizes = np.array([pair for pair in own if pair[0] is not None]).T
        expected = np.average(scores, weights=sizes)
    assert score == pytest.approx(expected, abs=1e-12)
    assert loss == pytest.approx(pooled(schema.task.loss_metric.name, outputs, y, schema), abs=1e-12)


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_one_row_moves_a_capped_tally_by_no_more_than_its_sensitivity(metric, classes):
    outputs, y, schema = example(classes, rows=40, scale=30)
    outputs[3] = np.inf
    whole = capped_tally(metric, outputs, y, schema)
    moves = [whole - capped_tally(metric, np.delete(outputs, row, 0), np.delete(y, row), schema) for row in range(40)]
    assert 0.9 < np.linalg.norm(moves, axis=1).max() / tally_sensitivity(metric, schema) <= 1 + 1e-9
    assert repaired_tally(metric, whole, schema) == pytest.approx(whole)
    noisy = repaired_tally(metric, whole + np.random.default_rng(0).normal(0, 30, len(whole)), schema)
    score = tally_scores(metric, noisy, schema)[0]
    assert score is None or 0 <= score <= (1 if METRICS[metric].higher_is_better else 16)


def test_one_class_has_a_loss_but_no_auc():
    outputs, y, schema = example(2)
    outputs, y = outputs[y == 1], y[y == 1]
    loss = pytest.approx(pooled("log_loss", outputs, y, schema))
    assert tally_scores("auc", tally("auc", outputs, y, schema), schema) == (None, loss)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("metric", METRICS)
def test_outputs_that_are_not_finite_leave_the_total_without_a_score(metric, bad):
    outputs, y, schema = example(3 * (METRICS[metric] in CLASSIFICATION.metrics))
    sound = tally(metric, outputs, y, schema)
    outputs[7] = bad
    total = sound + tally(metric, outputs, y, schema)
    check_tally(metric, total, schema)
    assert tally_scores(metric, total, schema) == (None, None)


@pytest.mark.parametrize(
    ("metric", "values"),
    [
        ("accuracy", [5, 0, 1]),
        ("accuracy", [[5, 0, 1, 2]]),
        ("accuracy", ["5", "0", "1", "2"]),
        ("accuracy", [5, 0, np.nan, 2]),
        ("accuracy", [5, 0, -1, 2]),
        ("accuracy", [5, 0, 1, 6]),
        ("accuracy", [5, 0, 1, 2.5]),
        ("accuracy", [1e13, 0, 1, 2]),
        ("log_loss", [0, 0, 1]),
        ("log_loss", [5, 0, 1e300]),
        ("balanced_accuracy", [5, 0, 1, 2, 2, 1, 1]),
        ("balanced_accuracy", [5, 0, 1, 2, 3, 3, 1]),
        ("auc", [5, 0, 1, 4, 4.5]),
        ("mae", [5, 0, 5, 50]),
    ],
)
def test_impossible_tallies_are_refused(metric, values):
    with pytest.raises(ValueError, match="tally"):
        check_tally(metric, np.array(values), example(0 if metric == "mae" else 2)[2])


def test_many_classes_keep_the_tally_small():
    assert [tally_size("auc", example(classes)[2]) for classes in (2, 10, 100)] == [5, 5, 5]
