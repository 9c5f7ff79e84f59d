"""Methods that bring their own client end in a real team as they do in a simulation."""

import json

import numpy as np
import pandas as pd
import pytest
import stumps
from federations import write_sites
from shops import shops

import tailorfed


def assert_same_predictions(results, simulated, files, method, rtol):
    for name, result in results.items():
        rows = pd.read_csv(files[name])
        ours, theirs = (run.predict(rows, client=name, method=method).prediction for run in (result, simulated))
        assert ours.nunique() > 4
        np.testing.assert_allclose(ours, theirs, rtol=rtol)


@pytest.mark.long
def test_a_learner_without_gradients_runs_under_the_default_hidden_sum(coordinator, tmp_path):
    files = write_sites(shops(), tmp_path / "shops", column="shop")
    method = f"{stumps.__file__}:Stumps"
    coordinator.team("create", "t", "--target", "sales", "--rounds", 6, "--method", method)
    joined = coordinator.join_all("t", files, "--method", method)
    coordinator.start("t")
    results = coordinator.finish("t", joined)
    simulated = tailorfed.run(tailorfed.load(tmp_path / "shops", target="sales"), method, rounds=6, quiet=True)
    assert_same_predictions(results, simulated, files, "stumps", rtol=1e-5)
    for result in results.values():
        disclosure = json.loads((result.path / "disclosure.json").read_text())
        assert any(stumps.Stumps.sends in line for line in disclosure["coordinator_reads_only_in_totals"])


@pytest.mark.long
def test_trees_under_the_default_hidden_sum_are_those_of_the_simulation(coordinator, tmp_path):
    files = write_sites(shops(600), tmp_path / "shops", column="shop")
    results = coordinator.train("t", files, "--target", "sales", "--rounds", 12, "--method", "trees", "--no-baselines")
    data = tailorfed.load(tmp_path / "shops", target="sales")
    simulated = tailorfed.run(data, "trees", rounds=12, baselines=False, quiet=True)
    assert_same_predictions(results, simulated, files, "trees", rtol=1e-5)
    for result in results.values():
        assert result.stored.predictor(0, "trees").weights["shared.splits"].sum() > 10
        disclosure = json.loads((result.path / "disclosure.json").read_text())
        assert any("about 5 or more other people" in line for line in disclosure["coordinator_reads_only_in_totals"])


@pytest.mark.long
def test_auto_runs_through_an_edge_with_a_device_profile(coordinator, tmp_path):
    files = write_sites(shops(), tmp_path / "shops", column="shop")
    options = ["--target", "sales", "--rounds", 6, "--model", "linear", "--set", "auto.folds=2", "--no-secure-sum"]
    coordinator.executor = "auto"
    coordinator.team("create", "t", *options, "--no-baselines")
    edge = coordinator.edge("t", "hub")
    joined = coordinator.join_all("t", files, "--profile", "equal", edges={"east": "hub", "west": "hub"})
    coordinator.start("t")
    results = coordinator.finish("t", joined)
    assert edge.wait() == 0, edge.output
    data = tailorfed.load(tmp_path / "shops", target="sales")
    settings = {"model": "linear", "set": {"auto.folds": 2}, "secure_sum": False, "baselines": False}
    simulated = tailorfed.run(data, rounds=6, quiet=True, **settings)
    assert_same_predictions(results, simulated, files, "auto", rtol=1e-3)
