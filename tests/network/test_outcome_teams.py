"""Teams whose target has several columns end as their simulation does."""

import json

import numpy as np
import pytest
from federations import assert_same_models, write_sites
from made_up_outcomes import KINDS, only_for, outcomes
from made_up_teams import assert_as_simulated

import tailorfed


@pytest.mark.parametrize("kind", ["count", "weights", "several"])
def test_members_agree_on_the_simulators_schema(tmp_path, kind):
    table = only_for(outcomes(60), KINDS[kind])
    if kind == "several":
        table.loc[table.clinic == "oslo", ["grade", "score"]] = None
    assert_as_simulated(tmp_path, write_sites(table, tmp_path, "clinic"), **KINDS[kind])


@pytest.mark.long
def test_a_real_team_equals_its_simulation(coordinator, tmp_path):
    options = KINDS["several with weights"]
    method = "auto"
    table = only_for(outcomes(80), options)
    files = write_sites(table, tmp_path / "sites", "clinic")
    flags = [word for name, value in options.items() for one in np.atleast_1d(value) for word in (f"--{name}", one)]
    coordinator.team("create", "t", *flags, "--method", method, "--rounds", 5)
    joined = coordinator.join_all("t", files)
    coordinator.team("start", "t")
    results = coordinator.finish("t", joined)
    simulated = tailorfed.run(
        tailorfed.load(tmp_path / "sites", **options), method, rounds=5, executor="reference", quiet=True
    )
    assert_same_models(results, simulated)

    (folder,) = coordinator.home.path.glob("teams/*/results.json")
    total = json.loads(folder.read_text())
    for part in (lambda found: found["methods"][method], lambda found: found["naive"]):
        for metric, wanted in part(simulated.results)["metrics"].items():
            if not metric.startswith(("auc", "f1", "average_precision", "balanced")):  # a team's are its members' mean
                assert part(total)["metrics"][metric]["pooled"] == pytest.approx(wanted["pooled"], rel=1e-3), metric
    gains = [found["methods"][method]["gain"] for found in (total, simulated.results)]
    assert gains[0]["interval"] == pytest.approx(gains[1]["interval"], rel=0.02, abs=1e-4)
    rows = table[table.clinic == "graz"]
    theirs, ours = (
        one.predict(rows, client="graz", method=method).select_dtypes("number") for one in (results["graz"], simulated)
    )
    assert theirs.to_numpy() == pytest.approx(ours.to_numpy(), rel=1e-3, abs=1e-3)
