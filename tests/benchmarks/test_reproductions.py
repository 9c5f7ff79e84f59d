"""The reproductions speak for the product only if their harness trains and selects as the product does."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import tailorfed
from tailorfed.methods import PFedMe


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
