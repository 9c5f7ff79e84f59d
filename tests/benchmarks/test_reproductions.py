"""The reproductions speak for the product only if their harness trains and selects as the product does."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import tailorfed
from tailorfed.methods import FedML, PFedMe


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2])
    return import_module("benchmarks.reproductions.harness")


def test_the_harness_selects_and_scores_as_a_run_does(harness, tmp_path, monkeypatch):
    monkeypatch.setattr("tailorfed.experiment.running.write_report", lambda *_: None)  # half of a tiny run
    rng = np.random.default_rng(0)
    x = rng.standard_normal((160, 6))
    data = tailorfed.load({"x": x, "y": x[:, 0] + 2 * rng.standard_normal(160) > 0, "client": np.arange(160) % 4})
    options = {"rounds": 9, "eval_every": 2, "sample": 2, "lr": 0.5, "metric": "log-loss", "executor": "reference"}
    personal = PFedMe(inner_steps=1)
    shared, cheaper = replace(personal, score="global"), replace(personal, all_train=False)
    cell = harness.Cell("made-up", lambda: data, personal, "linear", options, views=[shared], between=cheaper)

    curves = harness.measure(cell, tmp_path)
    result = tailorfed.run(data, [personal, shared], model="linear", baselines=False, quiet=True, **options)

    for curve, method in zip(curves, result.results["methods"].values(), strict=True):
        assert curve.selected.test == pytest.approx(method["test"]["pooled"], rel=1e-5)
        assert curve.best_test == min(point.test for point in curve.points)
    assert any(curve.best_test < curve.selected.test for curve in curves)  # or selecting on test rows would pass
    harness._MEASURED.clear()
    assert harness.measure(replace(cell, data=None), tmp_path) == curves


def test_fedmls_targets_are_scored_as_a_runs_new_clients_are(harness, monkeypatch):
    monkeypatch.setattr("tailorfed.experiment.running.write_report", lambda *_: None)
    on_targets = import_module("benchmarks.reproductions.fedml").on_targets
    x = np.random.default_rng(0).uniform(0.05, 0.95, (400, 3))  # so that the attack's clipping has no say
    data = tailorfed.load({"x": x, "y": x[:, 0] > x[:, 1], "client": np.arange(400) % 4})
    options = {"rounds": 2, "lr": 1, "new_clients": 2, "shots": [1, 5], "fgsm": [0.05], "executor": "reference"}

    (curve,) = harness.measure(harness.Cell("targets", lambda: data, FedML(), "linear", options, trials=on_targets))
    result = tailorfed.run(data, FedML(), model="linear", baselines=False, quiet=True, **options)

    one, five = result.results["methods"]["fedml"]["new_clients"]
    expected = [entry["test"]["pooled"] for entry in (one, five, *five["fgsm"])]
    assert [curve.on(trial).selected.test for trial in ("K=1", "K=5", "xi=0.05")] == pytest.approx(expected)
    assert len(set(expected)) == 3
