"""Members that follow growing files."""

import json

import pytest
import torch
from continual.streams import loaded, readings, weights
from federations import until

import tailorfed
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.new_team import create_team
from tailorfed.network.task import TeamRequest

FRAME = readings(448, flips={"north": 260})
TASK = [
    "--stream",
    "--target",
    "level",
    "--time",
    "hour",
    "--client",
    "site",
    "--model",
    "mlp:8",
    "--epochs",
    1,
    "--lr",
    0.2,
]


def write(folder, site, end, tail=""):
    rows = FRAME[(FRAME.site == site) & (FRAME.hour < end)]
    (folder / "next").write_text(rows.to_csv(index=False) + tail)
    return (folder / "next").replace(folder / f"{site}.csv")


def rows_seen(folder):
    try:
        return json.loads((folder / "results.json").read_text())["data"]["sizes"][0]
    except FileNotFoundError:
        return 0


@pytest.mark.long
def test_members_end_with_the_simulators_weights_and_alarms(coordinator, tmp_path):
    files = {site: write(tmp_path, site, 448) for site in ("north", "south")}
    methods = "ditto,feddrift,cda-fedavg"
    results = coordinator.train("all", files, *TASK, "--method", methods, "--warm-up", 128, "--rounds", 14)
    options = {"model": "mlp:8", "epochs": 1, "lr": 0.2, "warm_up": 128, "executor": "reference", "quiet": True}
    simulated = tailorfed.stream(loaded(FRAME), methods, **options)
    assert results["north"].alarms == simulated.alarms != [] and results["south"].alarms == []
    for method in methods.split(","):
        real = weights(results["north"], method) | weights(results["south"], method)
        torch.testing.assert_close(real, weights(simulated, method), rtol=0, atol=1e-4)
    team = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())
    own, theirs = (side["methods"]["ditto"]["clients"]["north"] for side in (team, simulated.results))
    assert (own["test"], own["n_test"]) == (pytest.approx(theirs["test"]), theirs["n_test"])


@pytest.mark.long
def test_a_member_follows_its_file_through_a_kill_and_a_bad_edit(coordinator, tmp_path):
    files = {
        "north": write(tmp_path, "north", 200, tail="north,200,0.5,0.5,0.5,high"),
        "south": write(tmp_path, "south", 150),
    }
    coordinator.team("create", "live", *TASK)
    joined, north = coordinator.join_all("live", files), coordinator.out("live", "north")
    coordinator.team("start", "live")
    until(lambda: rows_seen(north) == 200, coordinator.outputs)  # not the line that is still being written

    files["north"].write_text(files["north"].read_text().replace("north,3,", "north,300,"))
    until(lambda: "its new rows wait" in joined["north"].output, coordinator.outputs)
    joined["north"].kill()
    write(tmp_path, "north", 448)
    joined["north"].start()
    until(lambda: rows_seen(north) == 448, coordinator.outputs)  # while south has nothing new
    assert "north: real drift" in joined["north"].output

    coordinator.team("stop", "live")
    results = coordinator.finish("live", joined)
    assert [(own["kind"], 260 < own["time"] < 400) for own in results["north"].alarms] == [("real", True)]
    assert [own.table().n_test[0] for own in results.values()] == [448 - 128, 150 - 128]
    assert len(results["north"].predict(files["north"])) == 448


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"data": {"target": "level"}}, "Name its column with --time"),
        ({"stream": {"remedy": "packnet"}}, "only a simulation arranges"),
        ({"stream": {"remedy": "ewc,replay"}}, "one --remedy"),
        ({"training": {"sample": 2}}, "--sample does not apply"),
        ({"methods": ["fedasync"]}, "cannot follow a stream"),
    ],
)
def test_what_a_team_cannot_follow(tmp_path, request_, words):
    asked = {"name": "live", "data": {"target": "level", "time": "hour"}, "stream": {}} | request_
    with pytest.raises(tailorfed.InputError, match=words):
        create_team(Home(tmp_path / "home", create=True), TeamRequest(**asked), "a test")
