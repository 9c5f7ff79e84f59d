"""The evidence for a paper in a real team, under the default protections."""

import json

import pytest
from federations import write_sites
from support import visits

import tailorfed


@pytest.mark.long
def test_a_teams_evidence_matches_its_simulations(coordinator, tmp_path):
    files = write_sites(visits(1200), tmp_path / "sites")
    options = ["--target", "readmitted", "--method", "ditto", "--rounds", 2, "--lr", 0.1, "--batch-size", 64]
    members = coordinator.train("heart", files, *options)
    data = tailorfed.load(tmp_path / "sites", target="readmitted")
    simulated = tailorfed.run(data, "ditto", rounds=2, lr=0.1, batch_size=64, executor="reference", quiet=True)

    folder = coordinator.home.team_folder(1)
    ours, theirs = json.loads((folder / "results.json").read_text())["evidence"], simulated.results["evidence"]
    assert ours["characteristics"] == {"all": theirs["characteristics"]["all"], "sites": {}}
    assert [[score["rows"], pytest.approx(score["test"]["value"])] for score in ours["subgroups"]] == [
        [score["rows"], score["test"]["value"]] for score in theirs["subgroups"]
    ]
    risks = [side["methods"]["ditto"]["risks"]["readmitted = yes"] for side in (ours, theirs)]
    assert risks[0]["slope"]["interval"] == pytest.approx(risks[1]["slope"]["interval"], rel=0.02)
    assert "Decision curve" in (folder / "report.html").read_text(encoding="utf-8")

    bern = members["bern"]
    assert bern.results["evidence"]["characteristics"]["all"] == theirs["characteristics"]["sites"]["bern"]
    assert "outcomes by band of the prediction" in (bern.path / "disclosure.json").read_text()
    new = visits(90, seed=3)
    scores = [result.evaluate(new, client="bern", method="ditto")["test"]["pooled"] for result in (bern, simulated)]
    assert scores[0] == pytest.approx(scores[1], abs=0.012)
