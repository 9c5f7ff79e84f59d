import numpy as np
import pytest

from tailorfed.data.schema import Schema
from tailorfed.evaluate.histograms import score_histogram
from tailorfed.evaluate.metrics import METRICS, loss_metric, pooled
from tailorfed.evaluate.tallies import check_tally, tally, tally_scores, tally_size

CASES = [(name, n) for name, of in METRICS.items() for n in ((0,) if of.task == "regression" else (2, 5, 100))]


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
    parts = [tally(metric, outputs[rows], y[rows], schema) for rows in np.split(np.arange(len(y)), [0, 1, 40, 300])]
    for values in (*parts, sum(parts)):
        check_tally(metric, values, schema)
    assert not parts[0].any()
    assert tally_scores(metric, parts[0], schema) == (None, None)
    score, loss = tally_scores(metric, sum(parts), schema)
    assert score == pytest.approx(pooled(metric, outputs, y, schema), abs=0.003 if metric == "auc" else 1e-12)
    assert loss == pytest.approx(pooled(loss_metric(schema.task), outputs, y, schema), abs=1e-12)


@pytest.mark.parametrize("scale", [0.001, 0.1, 1, 10, 1000])
def test_auc_is_off_by_at_most_half_the_pairs_that_share_a_band(scale):
    outputs, y, schema = example(2, scale=scale)
    outside, inside = score_histogram(outputs, y)[0]
    error = tally_scores("auc", tally("auc", outputs, y, schema), schema)[0] - pooled("auc", outputs, y, schema)
    assert abs(error) <= outside @ inside / (outside.sum() * inside.sum()) / 2
    assert abs(error) < 0.002 or scale in (0.001, 1000)


def test_one_class_has_a_loss_but_no_auc():
    outputs, y, schema = example(2)
    outputs, y = outputs[y == 1], y[y == 1]
    loss = pytest.approx(pooled("log_loss", outputs, y, schema))
    assert tally_scores("auc", tally("auc", outputs, y, schema), schema) == (None, loss)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("metric", METRICS)
def test_outputs_that_are_not_finite_leave_the_total_without_a_score(metric, bad):
    outputs, y, schema = example(3 * (METRICS[metric].task == "classification"))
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
        ("auc", [5, 0, 1, 4] + [0] * 511),
        ("mae", [5, 0, 5, 50]),
    ],
)
def test_impossible_tallies_are_refused(metric, values):
    with pytest.raises(ValueError, match="tally"):
        check_tally(metric, np.array(values), example(0 if metric == "mae" else 2)[2])


def test_many_classes_keep_the_tally_small():
    assert [tally_size("auc", example(classes)[2]) for classes in (2, 10, 100)] == [515, 4083, 6403]
