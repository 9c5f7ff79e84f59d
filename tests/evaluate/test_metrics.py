import warnings

import numpy as np
import pytest
from evaluate.examples import METRICS
from scipy.special import softmax
from sklearn import metrics as sk

from tailorfed import tasks
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError
from tailorfed.evaluate.metrics import by_group, pooled
from tailorfed.experiment.planning.defaults import settle_from_sums
from tailorfed.experiment.settings.input_sizes import InputSizes
from tailorfed.experiment.settings.settings import Settings
from tailorfed.tasks import CLASSIFICATION, choose_metric

REGRESSION = Schema(task="regression", target="t", input_shape=(1,), target_mean=50, target_scale=7)


def classification(classes):
    return Schema(task="classification", target="t", input_shape=(1,), classes=tuple(map(str, range(classes))))


def by_sklearn(metric, outputs, y):
    if len(y) == 0:
        return np.nan
    if metric in ("rmse", "mae"):
        score = sk.root_mean_squared_error if metric == "rmse" else sk.mean_absolute_error
        return score(y.astype(float) * 7 + 50, outputs[:, 0].astype(float) * 7 + 50)
    shares = softmax(outputs.astype(float), axis=1)
    if metric == "auc":
        present = np.unique(y)
        return np.mean([sk.roc_auc_score(y == c, shares[:, c]) for c in present]) if len(present) > 1 else np.nan
    classes = outputs.shape[1]
    counted = [c for c in np.unique(y) if classes > 2 or c == 1]
    if metric == "average_precision":
        return np.mean([sk.average_precision_score(y == c, shares[:, c]) for c in counted]) if y.std() else np.nan
    if metric == "f1":
        return sk.f1_score(y, outputs.argmax(1), labels=counted, average="macro") if counted else np.nan
    if metric == "brier":
        return sk.brier_score_loss(y, shares, labels=range(classes))
    if metric == "log_loss":
        return sk.log_loss(y, shares, labels=range(outputs.shape[1]))
    with warnings.catch_warnings(action="ignore"):
        return getattr(sk, f"{metric}_score")(y, outputs.argmax(1))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("metric", METRICS)
def test_scores_equal_sklearns_pooled_and_per_client(metric, classes):
    rng = np.random.default_rng(classes)
    sizes = [0, 1, 2, 3, 40, 0, 9, 120, 0]
    groups = np.repeat(np.arange(len(sizes)), sizes)
    if METRICS[metric] in tasks.REGRESSION.metrics:
        schema, y = REGRESSION, rng.normal(size=len(groups)).astype(np.float32)
        outputs = rng.normal(size=(len(y), 1)).astype(np.float32)
    else:
        schema, y = classification(classes), rng.integers(min(classes, 4), size=len(groups))
        y[groups == 6] = 1
        # Few distinct rows, so that ranks tie.
        outputs = rng.normal(size=(12, classes)).astype(np.float32)[rng.integers(12, size=len(y))]
    assert pooled(metric, outputs, y, schema) == pytest.approx(by_sklearn(metric, outputs, y))
    expected = [by_sklearn(metric, outputs[groups == i], y[groups == i]) for i in range(len(sizes))]
    np.testing.assert_allclose(by_group(metric, outputs, y, schema, groups, len(sizes)), expected)


def test_undefined_scores_are_none():
    schema, y = classification(2), np.array([1, 1])
    assert pooled("accuracy", np.zeros((0, 2)), y[:0], schema) is None
    assert pooled("auc", np.eye(2), y, schema) is None
    assert pooled("accuracy", np.array([[np.nan, 0], [0, 1]]), y, schema) is None


def test_confident_outputs_neither_overflow_nor_tie():
    outputs, y = np.array([[0, 900], [0, 1000]], np.float32), np.array([0, 1])
    assert pooled("auc", outputs, y, classification(2)) == 1
    assert pooled("log_loss", outputs, y, classification(2)) == 450


@pytest.mark.parametrize(
    ("class_rows", "metric"),
    [([93, 7], "auc"), ([7, 93], "auc"), ([50, 48, 2], "auc"), ([63, 37], "accuracy"), ([9] * 11 + [1], "accuracy")],
)
def test_the_default_metric_can_see_a_rare_outcome(class_rows, metric):
    sizes = InputSizes.of(np.array([100]), [1.0], 16)
    assert settle_from_sums(Settings(), CLASSIFICATION, sizes, (), class_rows).evaluation.metric == metric
    assert (
        settle_from_sums(Settings().but(metric="f1"), CLASSIFICATION, sizes, (), class_rows).evaluation.metric == "f1"
    )


def test_choosing_a_metric():
    some = list(map(tasks.find_task, ("classification", "regression", "count")))
    assert [choose_metric(None, task).name for task in some] == ["accuracy", "rmse", "deviance"]
    assert [task.loss_metric.name for task in some] == ["log_loss", "rmse", "deviance"]
    assert choose_metric(" Balanced-Accuracy", CLASSIFICATION).name == "balanced_accuracy"
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        choose_metric("acuracy", CLASSIFICATION)
    with pytest.raises(InputError, match=r"is for classification.*rmse, mae"):
        choose_metric("auc", tasks.REGRESSION)
