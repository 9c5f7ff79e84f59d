"""A task in one file, examples/own_task.py, in a real team."""

import json
import shutil

import pytest
from federations import assert_same_models
from sklearn.metrics import mean_poisson_deviance
from tasks.counts import CLINICS, EXAMPLE, visits

import tailorfed
from tailorfed import InputError
from tailorfed.network.coordinator.admin.new_team import create_team
from tailorfed.network.coordinator.console.figures import team_figures
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.teams import team_named
from tailorfed.network.task import TeamRequest


def copy_of_the_task(folder):
    """It leaves a mark when it runs."""
    folder.mkdir()
    path = folder / "counts.py"
    path.write_text(EXAMPLE.read_text() + f"\nopen({str(folder / 'ran')!r}, 'w').close()\n")
    return f"{path}:Poisson"


@pytest.mark.long
@pytest.mark.parametrize("methods", ["fedavg-ft", "auto"])
def test_a_team_trains_a_task_of_its_own_to_the_simulators_weights(coordinator, cli, tmp_path, methods):
    table = visits().drop(columns="part")
    (tmp_path / "sites").mkdir()
    files = {name: tmp_path / "sites" / f"{name}.csv" for name in CLINICS}
    for name, path in files.items():
        table[table.clinic == name].drop(columns="clinic").to_csv(path, index=False)
    theirs, ours = copy_of_the_task(tmp_path / "initiator"), copy_of_the_task(tmp_path / "member")
    rounds = 5
    coordinator.team("create", "t", "--target", "visits", "--task", theirs, "--method", methods, "--rounds", rounds)
    assert "initiator" not in json.dumps(coordinator.status("t")["task"])

    shutil.copy(tmp_path / "member" / "counts.py", tmp_path)  # in the member's current folder, but not named
    done = cli("join", coordinator.invite("t", "bern"), files["bern"], "--out", tmp_path / "refused", "--yes")
    assert done.returncode == 2 and "counts:Poisson" in done.stderr and "--task" in done.stderr
    assert not (tmp_path / "member" / "ran").exists()

    joined = coordinator.join_all("t", files, "--task", ours)
    coordinator.team("start", "t")
    results = coordinator.finish("t", joined)
    data = tailorfed.load(tmp_path / "sites", target="visits", task=ours)
    simulated = tailorfed.run(data, methods, rounds=rounds, executor="reference", quiet=True)
    assert_same_models(results, simulated)

    team = team_named(coordinator.home, "t")
    total = json.loads((coordinator.home.team_folder(team.id) / "results.json").read_text())
    for part in (lambda results: results["methods"][methods], lambda results: results["naive"]):
        for metric in ("deviance", "mae"):
            wanted = part(simulated.results)["metrics"][metric]["pooled"]
            assert part(total)["metrics"][metric]["pooled"] == pytest.approx(wanted, rel=1e-3)
    assert team_figures(coordinator.home, team, "")["units"]["label"] == "Poisson deviance"
    rows = table[table.clinic == "graz"]
    predicted = results["graz"].predict(rows.drop(columns="clinic"), method=methods)
    assert list(predicted) == ["client", "prediction", "p_zero"]
    assert mean_poisson_deviance(rows.visits, predicted.prediction) < mean_poisson_deviance(
        rows.visits, [rows.visits.mean()] * len(rows)
    )


def test_only_the_coordinators_own_command_names_a_task_and_two_teams_cannot_share_its_name(tmp_path):
    home = Home(tmp_path / "home", create=True)
    first, second = copy_of_the_task(tmp_path / "first"), copy_of_the_task(tmp_path / "second")

    def request(name, task):
        return TeamRequest(name=name, data={"target": "visits", "task": task}, methods=["fedavg"])

    with pytest.raises(InputError, match="names code"):
        create_team(home, request("a", first), "the console")
    assert not (tmp_path / "first" / "ran").exists()
    create_team(home, request("a", first), "a test", custom_code=True)
    create_team(home, request("b", first), "a test", custom_code=True)
    with pytest.raises(InputError, match="another task called 'poisson'"):
        create_team(home, request("c", second), "a test", custom_code=True)
    with pytest.raises(InputError, match="Did you mean 'regression'"):
        create_team(home, request("d", "regresion"), "a test")
