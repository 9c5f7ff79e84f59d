"""The learners of a client's own search, against scikit-learn and the small-cell rule."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import tailorfed
from tailorfed.data.wild_targets import tamed, without_wild_targets
from tailorfed.methods.alone import ridge, trees
from tailorfed.methods.alone.rows import LocalRows
from tailorfed.models.local_model import FOREST_DEPTH, Kernel, Trees
from tailorfed.tasks import CLASSIFICATION, REGRESSION


def own_rows(count=120, inputs=4, classes=0, visits=1):
    random = np.random.default_rng(0)
    x = random.normal(size=(count, inputs)).astype(np.float32)
    y = x[:, 0] - x[:, 1] + 0.5 * random.normal(size=count)
    y = np.digitize(y, [-0.7, 0.7]) if classes else y
    task = CLASSIFICATION if classes else REGRESSION
    return LocalRows(x, y, np.arange(count) // visits, np.arange(count) * 5 // count, task, max(classes, 1))


@pytest.mark.parametrize("inputs", [4, 60], ids=["tall", "wide"])
def test_held_out_predictions_of_ridge_are_those_of_refits(inputs):
    rows = own_rows(50, inputs)
    fits, model = ridge.linear_fits(rows), Ridge(alpha=10)
    expected = cross_val_predict(model, rows.inputs, rows.y, cv=PredefinedSplit(rows.fold))
    np.testing.assert_allclose(fits.held_out[4, :, 0], expected, atol=1e-4)
    np.testing.assert_allclose(fits.weights(4)["weight"][:, 0], model.fit(rows.inputs, rows.y).coef_, atol=1e-4)


def test_held_out_predictions_of_the_logistic_model_are_those_of_refits():
    rows = own_rows(classes=3)
    model, folds = LogisticRegression(C=1 / 3), PredefinedSplit(rows.fold)
    expected = cross_val_predict(model, rows.inputs, rows.y, cv=folds, method="predict_proba")
    np.testing.assert_allclose(ridge.linear_fits(rows).held_out[3], expected, atol=0.01)


def test_the_kernel_model_holds_no_row():
    frequencies = Kernel(4, 1, has_classes=False).frequencies.numpy()
    shapes = [
        {name: own.shape for name, own in ridge.kernel_fits(own_rows(count), frequencies).weights(0).items()}
        for count in (40, 80)
    ]
    assert shapes[0] == shapes[1] == {"input_scale": (4,), "weight": (2048, 1), "bias": (1,)}


@pytest.mark.parametrize("fits", [trees.forest_fits, trees.boosting_fits])
@pytest.mark.parametrize("visits", [1, 6])
def test_every_leaf_has_5_people_and_no_threshold_is_anybodys_value(fits, visits):
    rows = own_rows(240, visits=visits)
    found = fits(rows, np.random.default_rng(0))
    stored = found.weights(len(found.held_out) - 1)
    node, everyone = np.tile(stored["roots"], (len(rows), 1)), np.arange(len(rows))[:, None]
    for _ in range(FOREST_DEPTH):
        goes_left = rows.standardized[everyone, stored["features"][node]] <= stored["thresholds"][node]
        node = np.where(goes_left, stored["left"][node], stored["right"][node])
    assert set(np.flatnonzero(stored["values"])) <= set(node.flat)
    assert min(len(set(rows.people[(node == leaf).any(axis=1)])) for leaf in np.unique(node)) >= 5
    assert not np.isin(stored["thresholds"].astype(np.float32), rows.standardized).any()

    module = Trees(1, FOREST_DEPTH, are_votes=False)
    for name, value in stored.items():
        setattr(module, name, torch.tensor(value))
    assert np.square(module(torch.tensor(rows.standardized)).numpy() - rows.truth).mean() < 0.3


def test_only_targets_beyond_a_gap_are_tamed():
    random = np.random.default_rng(0)
    for long_tail in (random.lognormal(size=500), random.poisson(0.3, 500) * 1.0, random.standard_t(3, 500)):
        assert tamed(long_tail) is long_tail
    ordinary = random.normal(50, 5, 100)
    after = tamed(np.append(ordinary, [999_999, -4000]))
    assert (after[:100] == ordinary).all() and (np.abs(after[100:] - 50) < 20).all()
    assert tamed(np.append(ordinary[:74], [520, 3100, 4700, 5300, 20_500, 48_000])).max() == ordinary[:74].max()


def test_a_wild_target_among_the_test_rows_stays_and_is_named():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.append(x[:-1].sum(axis=1), 4321)
    data = tailorfed.load({"x": x, "y": y, "client": np.arange(200) % 2, "split": ["train"] * 160 + ["test"] * 40})
    federation = without_wild_targets(data.prepare())
    assert federation.test.y.max() > 1000
    assert [said[:18] for said in federation.warnings] == ["Test rows at '1' h"]
