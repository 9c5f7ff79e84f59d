"""Targets of any shape, and more classes than the built-in models take."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tailorfed
from tailorfed import InputError
from tailorfed.tasks import LabelEach, MeanMetric, Task


def pictures(seed, rows=40):
    """A pixel's label says whether it is dark, grey or light. Corners have none."""
    x = np.random.default_rng(seed).normal(size=(rows, 1, 4, 5)).astype(np.float32)
    y = np.digitize(x[:, 0], [-0.5, 0.5])
    y[:, 0, 0] = -100
    return x, y


def segmenter():
    return nn.Sequential(nn.Conv2d(1, 6, 1), nn.ReLU(), nn.Conv2d(6, 3, 1))


PIXELS = LabelEach((4, 5), classes=3, classes_first=True)


def test_its_loss_is_pytorchs_cross_entropy():
    x, y = pictures(0)
    logits = segmenter()(torch.tensor(x)).detach()
    wanted = float(functional.cross_entropy(logits, torch.tensor(y)))
    task = pickle.loads(pickle.dumps(PIXELS))
    assert float(task.loss(logits.flatten(1), torch.tensor(y)).mean()) == pytest.approx(wanted)
    assert task.loss_metric.score(logits.flatten(1).numpy(), y) == pytest.approx(wanted)


@pytest.mark.parametrize("method", ["fedavg", pytest.param("auto", marks=pytest.mark.long)])
def test_a_label_for_each_pixel(method):
    data = tailorfed.load({"a": pictures(0), "b": pictures(1)}, task=PIXELS)
    options = {"baselines": False, "executor": "reference"} if method == "fedavg" else {}
    result = tailorfed.run(data, method, model=segmenter, rounds=15, lr=0.5, epochs=3, quiet=True, **options)
    x, y = pictures(2)
    predicted = np.stack(result.predict(x, client="a", method=method).prediction)
    assert predicted.shape == y.shape and (predicted == y)[y >= 0].mean() > 0.85
    assert result.results["methods"][method]["test"]["pooled"] > 0.85 > 2 * result.results["naive"]["test"]["pooled"]


@pytest.mark.long
def test_a_label_for_each_token_among_thousands():
    def sentences(seed):
        x = np.random.default_rng(seed).integers(0, 20, (60, 6))
        return x, 100 * x + 7

    data = tailorfed.load([sentences(0), sentences(1)], task=LabelEach((6,), classes=2000), tokens=True)
    model = nn.Sequential(nn.Embedding(20, 16), nn.Linear(16, 2000))
    result = tailorfed.run(data, "ditto", model=model, rounds=10, optimizer="adam", lr=0.05, quiet=True)
    assert result.results["methods"]["ditto"]["test"]["pooled"] > 0.95


@pytest.mark.long
def test_a_task_object_with_settings_and_a_loss_that_is_not_squared(tmp_path):
    class Quantiles(Task):
        target_shape = output_shape = (2, 2)

        def __init__(self, level):
            self.level = level
            self.metrics = (MeanMetric("pinball", "pinball loss", "the pinball loss", self.pinball),)

        def pinball(self, outputs, y):
            errors = y.reshape(len(y), 4) - outputs
            return (errors * (self.level - 1.0 * (errors < 0))).mean(1)

        loss = pinball

        def naive_outputs(self, y, groups, count, outputs):
            return np.array([np.quantile(y[groups == group], self.level, axis=0).ravel() for group in range(count)])

    def rows(seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(200, 4))
        return x, (x + random.normal(size=x.shape)).reshape(-1, 2, 2)

    result = tailorfed.run(tailorfed.load([rows(0), rows(1)], task=Quantiles(0.9)), rounds=15, quiet=True)
    x, y = rows(2)
    for method in ("auto", "local"):
        predicted = np.stack(result.predict(x, client="0", method=method).prediction)
        assert 0.85 < (y < predicted).mean() < 0.95
        assert result.results["methods"][method]["test"]["pooled"] < 0.85 * result.results["naive"]["test"]["pooled"]


def test_more_than_a_thousand_classes_need_a_model_of_ones_own():
    y = np.tile(np.arange(1200), 2)
    x = np.random.default_rng(0).normal(size=(len(y), 3))
    data = tailorfed.load({"a": (x, y), "b": (-x, y)}, task="classification")
    with pytest.raises(InputError, match="1,200 classes, and the limit of the model 'mlp' is 1,000"):
        tailorfed.run(data, "fedavg", quiet=True)
    options = {"rounds": 1, "batch_size": 1000, "baselines": False, "executor": "reference"}
    result = tailorfed.run(data, "fedavg", model=nn.Linear(3, 1200), quiet=True, **options)
    assert result.predict(x[:2], client="a").shape == (2, 1202)
