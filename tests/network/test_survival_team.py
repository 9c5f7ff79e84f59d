"""Survival in a real team, under the default protections."""

import json
import re

import numpy as np
import pytest
from federations import assert_same_models, write_sites
from tasks.follow_ups import patients

import tailorfed
from tailorfed.network.coordinator.records.teams import team_named


@pytest.mark.long
def test_a_team_has_the_simulations_models_and_figures_and_no_ones_time(coordinator, tmp_path):
    table = patients(1500)
    files = write_sites(table, tmp_path / "sites", "clinic")
    results = coordinator.train("t", files, "--target", "days", "--event", "died", "--rounds", 3, "--budget", 20)
    data = tailorfed.load(tmp_path / "sites", target="days", event="died")
    simulated = tailorfed.run(data, rounds=3, budget=20, quiet=True)
    assert_same_models(results, simulated, tolerance=1e-3)
    assert results["graz"].stored.schema.follow_up == simulated.stored.schema.follow_up

    folder = coordinator.home.team_folder(team_named(coordinator.home, "t").id)
    team = json.loads((folder / "results.json").read_text())
    ours, theirs = (side["methods"]["auto"] for side in (team, simulated.results))
    for metric in ("integrated_brier", "calibration_error", "survival_deviance"):
        assert ours["metrics"][metric]["pooled"] == pytest.approx(theirs["metrics"][metric]["pooled"], abs=1e-4)
    scores, rows = np.array([[client["test"], client["n_test"]] for client in theirs["clients"].values()]).T
    assert ours["test"]["pooled"] == pytest.approx(np.average(scores, weights=rows), abs=1e-3)

    ours, theirs = (side["time_to_event"] for side in (team, simulated.results))
    assert ours["everyone"] == theirs["everyone"] and ours["horizon"] == theirs["horizon"]
    assert ours["risk_groups"]["auto"] and not ours["clients"]
    for group in ours["risk_groups"]["auto"]:
        low, high = group["at_horizon"]["interval"] or (0, 0)  # nobody was left
        assert low - 0.1 < group["at_horizon"]["predicted"] < high + 0.1

    times = {f"{time:.4f}" for time in table.days if not f"{time:.4f}".endswith("00")}
    for path in (folder / "results.json", *results["graz"].path.glob("*.json")):
        assert not times & set(re.findall(r"(?<![\d.])\d{2,}\.\d{4}(?!\d)", path.read_text())), path
