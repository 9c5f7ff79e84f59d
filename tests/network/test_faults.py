"""Killed processes and cut connections change nothing. benchmarks/kills.py is the long form."""

import time

import pytest
from federations import Coordinator, assert_same_models, free_port, until
from killing import harass
from wires import Wire

KILLS = 6


@pytest.fixture
def wired(tmp_path):
    port = free_port()
    wire = Wire(port, seed=0)
    coordinator = Coordinator(tmp_path, "--public-url", f"https://127.0.0.1:{wire.port}", port=port)
    yield coordinator, wire
    coordinator.close()
    wire.close()


@pytest.mark.long
def test_kills_and_cuts_leave_the_weights_as_they_would_have_been(wired, hospitals):
    (coordinator, wire), rounds = wired, 4 * KILLS
    options = ["--target", "readmitted", "--method", "ditto,fedamp,mocha", "--model", "mlp:8", "--rounds", rounds]
    calm = coordinator.train("calm", hospitals, *options, "--quorum", 1)

    coordinator.team("create", "rough", *options, "--quorum", 1)
    joined = coordinator.join_all("rough", hospitals)
    wire.is_flaky = True
    coordinator.team("start", "rough")
    died = harass(coordinator, "rough", [coordinator.server, *joined.values(), coordinator.server], KILLS, rounds)
    rough = coordinator.finish("rough", joined)

    print(f"{died} kills and {wire.cuts} cut connections in {rounds} rounds")
    assert died == KILLS and wire.cuts >= 1
    assert rough["bern"].results["protection"]["secure_sum"]["open"].keys() == {"fedamp", "mocha"}  # ditto is hidden
    assert_same_models(rough, calm, tolerance=0)
    counted = [(step["round"], step["counted"]["mocha"]) for step in coordinator.steps("rough")]
    assert counted == [*((round, [0, 1, 2]) for round in range(1, rounds + 1)), (rounds, [])]
    curves = [
        [result["bern"].results["methods"]["fedamp"][key] for key in ("curve", "bytes")] for result in (rough, calm)
    ]
    assert curves[0] == curves[1]


@pytest.mark.long
def test_an_edge_that_dies_loses_nothing(coordinator, hospitals):
    rounds, results = KILLS, {}
    options = [
        "--target",
        "readmitted",
        "--method",
        "perfit",
        "--batch-size",
        32,
        "--model",
        "mlp:8",
        "--rounds",
        rounds,
        "--quorum",
        1,
    ]
    options += ["--set", "perfit.personalize_by=multi-task", "--set", "perfit.edge_rounds=2"]
    for team in ("calm", "rough"):
        coordinator.team("create", team, *options, "--set", "perfit.offload=none; bern: dense1")
        edge = coordinator.edge(team, "east")
        joined = coordinator.join_all(team, hospitals, edges={"basel": "east", "bern": "east"})
        coordinator.team("start", team)
        if team == "rough":
            victims = [edge, coordinator.server, edge, joined["bern"]]
            assert harass(coordinator, team, victims, KILLS * 2 // 3, rounds) == KILLS * 2 // 3
        results[team] = coordinator.finish(team, joined)
    assert "the edge gets" in joined["bern"].output
    assert_same_models(results["rough"], results["calm"], tolerance=0)


def test_an_upload_that_was_acknowledged_outlasts_the_coordinator_and_its_sender(coordinator, hospitals):
    options = ["--method", "fedavg", "--rounds", 5000, "--quorum", 1, "--no-secure-sum"]  # one upload is a round
    coordinator.team("create", "t", "--target", "readmitted", *options)
    joined = coordinator.join_all("t", hospitals)
    coordinator.team("start", "t")
    coordinator.reach("t", 2)
    joined["zurich"].kill()
    until(lambda: [own["name"] for own in coordinator.status("t")["members"] if own["awaited"]] == ["zurich"])
    time.sleep(1.2)  # the status may be a second old
    until(lambda: len(list((coordinator.home.team_folder(1) / "inbox").glob("[0-9]*"))) == 2)
    before = coordinator.status("t")["round"]
    for process in (coordinator.server, *joined.values()):
        process.kill()
    coordinator.server.start()
    joined["zurich"].start()
    coordinator.reach("t", before + 1)
    assert coordinator.steps("t")[-1]["counted"]["fedavg"] == [0, 1, 2]
