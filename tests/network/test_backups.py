"""Backups of a coordinator while it serves, and what its members do once it is restored."""

import json
import shutil
import stat
import zipfile

import numpy as np
import pytest
from federations import assert_same_models, until

import tailorfed
from tailorfed.core.planning.protection import Protection
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.member.outgoing.masking import Masking
from tailorfed.network.protocol import Exchange
from tailorfed.privacy.secure_sum import SumRefused, routed, unmasked

OPTIONS = {"model": "mlp:4", "rounds": 40, "lr": 0.1}


def create(coordinator, method, *more, **options):
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    coordinator.team("create", "t", "--target", "readmitted", "--method", method, "--no-baselines", *flags, *more)


def back_up(coordinator, name):

    file = coordinator.folder / f"{name}.zip"
    status, output = coordinator.run("backup", coordinator.home.path, file)
    assert status == 0, output
    return file


def lose_and_restore(coordinator, file):
    """Returns the round at which the team goes on."""
    home = coordinator.home.path
    restored = []

    def restore():
        shutil.rmtree(home)
        status, output = coordinator.run("restore", file, home)
        assert status == 0, output
        coordinator.home = Home(home)
        restored.append(coordinator.status("t")["round"])

    coordinator.restart(restore)
    return restored[0]


def train_further(coordinator, rounds=3):
    coordinator.reach("t", coordinator.status("t")["round"] + rounds)
    return coordinator.status("t")["round"]


@pytest.mark.long
@pytest.mark.parametrize("way", ["directly", "through an edge"])
def test_a_restored_team_plays_the_lost_rounds_again_and_reaches_the_same_weights(coordinator, hospitals, way):
    create(coordinator, "ditto", "--quorum", 1, **OPTIONS | {"rounds": 5000})
    edges = {"bern": "east"} if way != "directly" and coordinator.edge("t", "east") else None
    joined = coordinator.join_all("t", hospitals, edges=edges)
    coordinator.start("t")
    coordinator.reach("t", 2)
    file = back_up(coordinator, "first")
    train_further(coordinator)
    back_up(coordinator, "second")
    for _ in range(2):  # the same backup serves twice
        lost = train_further(coordinator)
        assert lose_and_restore(coordinator, file) <= lost - 3
        coordinator.reach("t", lost + 1)
    coordinator.team("stop", "t")
    results = coordinator.finish("t", joined)

    steps = coordinator.steps("t")
    assert [step["round"] for step in steps] == list(range(1, len(steps) + 1))
    assert all(step["counted"] == {"ditto": [0, 1, 2]} for step in steps)
    data = tailorfed.load(hospitals["bern"].parent, target="readmitted")
    scored = OPTIONS | {"rounds": len(steps) - 1}  # a stop leaves the last round unscored
    expected = tailorfed.run(data, "ditto", baselines=False, executor="reference", quiet=True, **scored)
    assert_same_models(results, expected)
    curves = [result.results["methods"]["ditto"]["curve"] for result in (results["bern"], expected)]
    np.testing.assert_allclose(*([point["val_loss"] for point in curve] for curve in curves), rtol=1e-4)


@pytest.mark.long
def test_a_lost_round_is_never_summed_again_without_one_of_its_members(coordinator, hospitals):
    create(coordinator, "fedavg", **OPTIONS | {"rounds": 5000})
    joined = coordinator.join_all("t", hospitals)
    coordinator.start("t")
    coordinator.reach("t", 2)
    file = back_up(coordinator, "first")
    lost = train_further(coordinator)
    joined.pop("zurich").kill()
    coordinator.revoke("t", "zurich")
    restored = lose_and_restore(coordinator, file)
    coordinator.revoke("t", "zurich")
    until(lambda: coordinator.steps("t")[-1]["counted"]["fedavg"] == [0, 1], coordinator.outputs)
    counted = {step["round"]: step["counted"]["fedavg"] for step in coordinator.steps("t")}
    assert [counted[round] for round in range(restored + 1, lost + 1)] == [[]] * (lost - restored)
    assert "summed with other members before" in joined["bern"].output


@pytest.mark.long
def test_a_training_with_a_privacy_budget_ends_at_the_backup_with_all_of_it_spent(coordinator, hospitals):
    create(coordinator, "fedavg", **OPTIONS | {"rounds": 5000, "dp_epsilon": 4})
    joined = coordinator.join_all("t", hospitals)
    coordinator.start("t")
    coordinator.reach("t", 2)
    file = back_up(coordinator, "first")
    train_further(coordinator)
    restored = lose_and_restore(coordinator, file)
    coordinator.finish("t", joined)
    status = coordinator.status("t")
    assert (status["state"], status["round"]) == ("stopped", restored)
    assert "restored from a backup" in " ".join(status["warnings"])
    results = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())
    assert results["protection"]["privacy"]["spent"] == pytest.approx(4, rel=0.02)


@pytest.mark.long
def test_an_asynchronous_team_goes_on_after_a_restore(coordinator, hospitals):
    create(coordinator, "ditto", **OPTIONS | {"rounds": 5000, "schedule": "fedbuff"})
    joined = coordinator.join_all("t", hospitals)
    coordinator.start("t")
    coordinator.reach("t", 2)
    file = back_up(coordinator, "first")
    lost = train_further(coordinator)
    lose_and_restore(coordinator, file)
    coordinator.reach("t", lost + 2)
    coordinator.team("stop", "t")
    assert coordinator.finish("t", joined).keys() == hospitals.keys()


def test_a_member_unmasks_a_round_again_only_after_a_restore_and_for_the_same_members(tmp_path):
    rules = Protection("secure-sum")
    members = [Masking(rules, tmp_path / str(client), "update") for client in range(3)]

    def total(clients, epoch):
        def ask(kind, client, **fields):
            return members[client].answer(kind, Exchange(methods=["m"], **fields), epoch)

        keys = {client: members[client].offer(7, {}, {"m": (np.full(2, 1.0 + client), "w")}) for client in clients}
        shared = {client: ask("share", client, pieces=keys) for client in clients}
        if None in shared.values():
            return None
        received = routed({client: answer[0].pieces for client, answer in shared.items()})
        masked = sum(ask("mask", client, pieces=received[client])[1].masked.numpy() for client in clients)
        given = {client: ask("unmask", client, survivors=clients)[0].pieces for client in clients}
        return unmasked(rules, keys, clients, masked, given).tolist()

    assert total([0, 1, 2], epoch=0) == [6, 6]
    assert total([0, 1, 2], epoch=0) is None
    assert total([0, 1, 2], epoch=1) == [6, 6]
    with pytest.raises(SumRefused, match="other members"):
        total([0, 1], epoch=2)


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_backup_has_every_lasting_file_whatever_the_layout(cli, tmp_path):
    home = Home(tmp_path / "home", create=True)
    home.audit("a test", "wrote")
    lasting = {"new/kind/of file.bin": b"\0\1", "teams/1/trainings/2/report.html": b"<p>", "tls/linked.pem": b"key"}
    for name, content in (lasting | {"teams/1/inbox/3-ab": b"upload", "teams/1/.lock": b""}).items():
        (home.path / name).parent.mkdir(parents=True, exist_ok=True)
        (home.path / name).write_bytes(content)
    (home.path / "tls/linked.pem").rename(tmp_path / "elsewhere.pem")
    (home.path / "tls/linked.pem").symlink_to(tmp_path / "elsewhere.pem")

    for _ in range(2):
        assert cli("backup", "home", "b.zip").returncode == 0
    assert cli("restore", "b.zip", "new").returncode == 0
    restored = files_of(tmp_path / "new")
    assert {name: content for name, content in restored.items() if "sqlite" not in name} == lasting
    actions = [entry["action"] for entry in Home(tmp_path / "new").audit_log()]
    assert actions == ["restored the home", "made a backup", "wrote"]
    private = [tmp_path / "b.zip", tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in private)


def test_nothing_is_overwritten_and_a_damaged_backup_restores_nothing(cli, tmp_path):
    (Home(tmp_path / "home", create=True).path / "secret").write_bytes(b"a long secret")
    (tmp_path / "visits.csv").write_text("a,b")
    assert cli("backup", "home", "b.zip").returncode == 0
    whole = (tmp_path / "b.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "changed.zip").write_bytes(whole.replace(b"a long secret", b"a long secreT"))
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as other:
        other.writestr("visits.csv", "a,b")

    before = files_of(tmp_path)
    for arguments, reason in [
        (("backup", "home", "visits.csv"), "is no backup"),
        (("backup", "home", "home/b.zip"), "inside the home"),
        (("backup", "home", "no/b.zip"), "no folder"),
        (("backup", "nowhere", "b.zip"), "no coordinator's home"),
        (("restore", "b.zip", "home"), "not empty"),
        (("restore", "none.zip", "new"), "does not exist"),
        (("restore", "cut.zip", "new"), "cut short"),
        (("restore", "other.zip", "new"), "no backup"),
        (("restore", "changed.zip", "new"), "is damaged"),
    ]:
        done = cli(*arguments)
        assert (done.returncode, reason in done.stderr) == (2, True), done.stderr
    assert files_of(tmp_path) == before
