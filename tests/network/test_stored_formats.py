"""What an earlier release stored goes on in this one. Never rewrite the fixture: add one for each new format.

It is a coordinator's home, without its secrets, and its members' and its edge's folders. All were killed in the middle
of training, except the team `over`.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import torch
from federations import Coordinator

import tailorfed
from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.home import FORMAT, Home
from tailorfed.network.membership import read_membership

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures" / "team-format-1"
FILES = {name: FIXTURE / "sites" / f"{name}.csv" for name in ("basel", "bern")}
WEIGHTS = Path(__file__).with_name("weights-format-1.json")


def assert_as_in_format_1(team, results, file=WEIGHTS):
    """The file has the weights with which the release of format 1 ends these teams."""
    for method, by_member in json.loads(file.read_text())[team].items():
        for name, expected in by_member.items():
            weights = results[team][name].model(name, method).state_dict().values()
            assert torch.cat([own.flatten() for own in weights]).tolist() == pytest.approx(expected, abs=1e-4)


def test_the_teams_of_format_1_go_on(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    coordinator = Coordinator(tmp_path)
    try:
        assert [0 < coordinator.status(team)["round"] < 8 for team in ("tiered", "buffered")] == [True, True]
        coordinator.edge("tiered", "east")  # the address is new, so all are invited again
        tiered = {
            name: coordinator.join("tiered", name, FILES[name], edge=edge)
            for name, edge in (("basel", "east"), ("bern", None))
        }
        buffered = {name: coordinator.join("buffered", name, path) for name, path in FILES.items()}
        results = {"tiered": coordinator.finish("tiered", tiered), "buffered": coordinator.finish("buffered", buffered)}
        for team in results:
            assert_as_in_format_1(team, results)

        assert coordinator.status("over")["state"] == "finished" and "created the team" in coordinator.team(
            "log", "over"
        )
        assert len(tailorfed.open_run(coordinator.out("over", "bern")).predict(FILES["bern"])) > 0
    finally:
        coordinator.close()


@pytest.mark.long
def test_teams_of_format_1_go_on_from_the_middle_of_a_step(tmp_path):
    """make.py in the fixture says where each team stands."""
    fixture = FIXTURE.with_name("schedules-format-1")
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    files = {path.stem: path for path in (fixture / "sites").iterdir()}
    coordinator = Coordinator(tmp_path)
    try:
        coordinator.edge("tiered", "east")
        results = {}
        for team, edges in {"tiered": {"basel": "east", "bern": "east"}, "buffered": {}, "in-turn": {}}.items():
            joined = {name: coordinator.join(team, name, path, edge=edges.get(name)) for name, path in files.items()}
            results[team] = coordinator.finish(team, joined)
        arrivals = [step for step in coordinator.steps("buffered") if step["counted"]]
    finally:
        coordinator.close()
    for team in ("tiered", "in-turn"):
        assert_as_in_format_1(team, results, fixture / "weights.json")
    tiered, buffered = (results[team]["bern"].results["methods"]["ditto"] for team in ("tiered", "buffered"))
    assert [point["round"] for point in tiered["curve"]] == [1, 2, 3, 4, 5, 6]
    scored = [point["round"] for point in buffered["curve"]]
    assert len(arrivals) == 6 * 3 and scored[:2] == [1, 2] and scored[-1] == 6
    assert buffered["selected_round"] == max(buffered["curve"], key=lambda p: (p["val"], -p["val_loss"]))["round"]


def test_a_later_format_is_refused(tmp_path):
    Home(tmp_path, create=True).execute(f"PRAGMA user_version = {FORMAT + 1}")
    (tmp_path / "member.json").write_text('{"format": 2}')
    for read in (lambda: Home(tmp_path), lambda: read_membership(tmp_path / "member.json")):
        with pytest.raises(InputError, match="Upgrade tailorfed"):
            read()


@pytest.mark.long
def test_the_protected_teams_and_run_of_format_1_go_on(tmp_path):
    """The coordinator died while it was unmasking the third round of `masked`. The keys protect only made-up rows."""
    shutil.copytree(FIXTURE.with_name("protections-format-1"), tmp_path, dirs_exist_ok=True)
    coordinator = Coordinator(tmp_path)
    try:
        teams = ("encrypted", "masked")
        joined = {team: {name: coordinator.join(team, name, path) for name, path in FILES.items()} for team in teams}
        results = {team: coordinator.finish(team, own) for team, own in joined.items()}
        assert [len(step["counted"]["ditto"]) for step in coordinator.steps("masked")] == [2] * 6 + [0]
    finally:
        coordinator.close()
    assert_as_in_format_1("encrypted", results)
    assert results["masked"]["bern"].results["methods"]["ditto"]["privacy"]["epsilon"] == 3

    expected = [float(line) for line in (tmp_path / "predictions.csv").read_text().split()[1:]]
    predicted = tailorfed.open_run(tmp_path / "run").predict(FILES["bern"], client="bern").p_yes
    assert predicted.head(10).tolist() == pytest.approx(expected, abs=1e-5)
    entry = tailorfed.resume(tmp_path / "run", rounds=9, quiet=True).results["methods"]["auto"]
    assert (entry["rounds"], entry["privacy"]["epsilon"]) == (4, 3)


@pytest.mark.long
def test_a_team_of_format_1_with_row_privacy_does_not_end_on_the_round_that_was_best_before_the_upgrade(tmp_path):
    """Its members no longer send scores, so no later round could take that round's place."""
    shutil.copytree(FIXTURE.with_name("protections-format-1"), tmp_path, dirs_exist_ok=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "home" / "coordinator.sqlite")) as database, database:
        query = "SELECT id, content FROM progress JOIN teams ON id = team WHERE name = 'masked'"
        team, content = database.execute(query).fetchone()
        progress = json.loads(content)
        track = progress["tracks"]["ditto"]
        track["kept"] = {"round": 2, "done": 2, "step": progress["step"], "states": track["states"]}
        point = {"round": 2, "val": 0.5, "val_loss": 0.7, "bytes": 0}
        database.execute("UPDATE progress SET content = ? WHERE team = ?", (json.dumps(progress), team))
        scoring = "UPDATE rounds SET content = json_set(content, '$.points.ditto', json(?)) WHERE team = ? AND step = ?"
        assert database.execute(scoring, (json.dumps(point), team, progress["step"])).rowcount == 1
    coordinator = Coordinator(tmp_path)
    try:
        joined = {name: coordinator.join("masked", name, path) for name, path in FILES.items()}
        results = coordinator.finish("masked", joined)
    finally:
        coordinator.close()
    assert results["bern"].results["methods"]["ditto"]["selected_round"] == 6
