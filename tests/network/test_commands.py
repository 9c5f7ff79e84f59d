"""The commands of a real federation, as people use and misuse them."""

import io
import json
import shutil
import stat
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from federations import Coordinator, Hand, assert_same_models, free_port, until
from support import visits

import tailorfed
from tailorfed.network import tls
from tailorfed.network.coordinator.records import teams
from tailorfed.network.credentials import Invitation

pytestmark = pytest.mark.xdist_group("team commands")

CUSTOM_CODE = """
from dataclasses import dataclass
from pathlib import Path
from torch import nn
from tailorfed.methods import Method

Path(__file__).with_suffix(".ran").touch()

def net(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5), nn.BatchNorm1d(5), nn.{}(), nn.Linear(5, outputs))

@dataclass(frozen=True)
class Telling(Method):
    sends_samples = True
"""


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    running = Coordinator(tmp_path_factory.mktemp("commands"))
    yield running
    running.close()


@pytest.fixture
def team(cli, coordinator):
    return lambda *arguments: cli("team", *arguments, "--home", coordinator.home.path)


def refused(done, *words):
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    assert [word for word in words if word not in done.stderr] == [], done.stderr


def test_a_member_sees_what_would_leave_and_nothing_leaves_until_it_accepts(
    cli, team, coordinator, hospitals, monkeypatch
):
    team("create", "ask", "--target", "readmitted", "--method", "fedper", "--about", "Who comes back?")
    printed = team("invite", "ask", "bern").stdout
    assert printed.count("\n") == 1
    for answer, status in (("n\n", 1), ("", 2)):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        done = cli("join", printed.strip(), hospitals["bern"], "--out", "mine")
        assert done.returncode == status
        for shown in ("Who comes back?", "'lung'", "'ward'", "its head stays here", "mine/disclosure.json"):
            assert shown in " ".join(done.stderr.split())
    assert not coordinator.member("ask", "bern")["joined"]
    assert (
        coordinator.home.execute(
            "SELECT * FROM profiles WHERE member = ?", coordinator.member("ask", "bern")["id"]
        ).fetchall()
        == []
    )
    refused(team("start", "ask"), "Nobody has joined")


def test_the_consent_screen_is_plain(cli, team, coordinator, hospitals, monkeypatch):
    team("create", "plain", "--target", "readmitted", "--method", "ditto", "--set", "ditto.lam=2")
    pd.read_csv(hospitals["bern"]).assign(readmitted=lambda rows: rows.index % 3).to_csv("grades.csv", index=False)
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    shown = cli("join", coordinator.invite("plain", "bern"), "grades.csv", "--out", "mine").stderr
    assert max(map(len, shown.partition("Accept, and")[0].splitlines())) <= 100
    shown = " ".join(shown.split())
    assert "for at most 100 rounds" in shown and "ditto (lam=2" in shown and "all_train" not in shown
    assert shown.count("'readmitted': ") == 1 and shown.count("on test rows at the end") == 1


@pytest.mark.parametrize("change", ["extra", "lacking"])
def test_whoever_joins_first_does_not_settle_the_columns(cli, team, coordinator, hospitals, monkeypatch, change):
    team("create", change, "--target", "readmitted")
    assert Hand(coordinator, change, "basel", hospitals["basel"]).accept().status_code == 200
    frame = pd.read_csv(hospitals["bern"])
    own = frame.assign(income=frame.dose * 7 % 50) if change == "extra" else frame.drop(columns="dose")
    own.to_csv("own.csv", index=False)
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    done = cli("join", coordinator.invite(change, "bern"), "own.csv", "--out", "mine")
    assert done.returncode == 1 and "Declined" in done.stderr
    assert set(json.loads(Path("mine/disclosure.json").read_text())["columns"]) == set(own)


@pytest.mark.long
def test_a_members_folder_is_a_run_folder_whatever_its_name_and_however_it_saves_tables(
    cli, team, coordinator, hospitals, tmp_path
):
    name, odd = "../<b>a/b", tmp_path / "odd.csv"
    frame = pd.read_csv(hospitals["bern"]).assign(patient=lambda rows: [f"Secret {n}" for n in rows.index])
    frame.rename(columns=str.upper).iloc[:, ::-1].to_csv(odd, sep=";", decimal=",", index=False, encoding="utf-8-sig")
    team(
        "create", "<i>t</i>", "--target", "readmitted", "--columns", "age,dose,ward", "--method", "ditto", "--rounds", 3
    )
    joined = coordinator.join_all("<i>t</i>", {name: odd}) | coordinator.join_all(
        "<i>t</i>", {"basel": hospitals["basel"]}
    )
    out = coordinator.out("<i>t</i>", name)
    assert stat.S_IMODE((out / "member.json").stat().st_mode) == 0o600
    query = "SELECT content FROM profiles WHERE member = ?"
    (sent,) = coordinator.home.execute(query, coordinator.member("<i>t</i>", name)["id"]).fetchone()
    disclosed = json.loads((out / "disclosure.json").read_text())["columns"]
    assert {column["name"] for column in json.loads(sent)["columns"]} <= set(disclosed)
    assert "patient" not in sent.lower() and "secret" not in sent.lower()
    refused(cli("predict", out, odd), "has not finished", "tailorfed join")
    refused(cli(*joined[name].arguments), "Another process")

    done = team("start", "<i>t</i>", "--wait")
    assert done.returncode == 0 and "is finished: round 3 of 3" in done.stdout
    coordinator.finish("<i>t</i>", joined)
    status = json.loads(team("status", "<i>t</i>", "--json").stdout)
    assert (status["state"], status["round"]) == ("finished", 3)
    assert [(own["name"], own["joined"]) for own in status["members"]] == [(name, True), ("basel", True)]

    predicted = pd.read_csv(io.StringIO(cli("predict", out, odd, "--method", "ditto").stdout))
    assert (
        len(predicted) == len(frame) and set(predicted.client) == {name} and set(predicted.prediction) <= {"yes", "no"}
    )
    assert cli("export", out, "--client", name, "--format", "torch").returncode == 0
    assert cli("report", out).returncode == 0 and "<b>a/b" not in (out / "report.html").read_text()
    again = cli(*joined[name].arguments)
    assert "Joining" in again.stdout and "nothing was trained now" in again.stderr
    odd.write_text("\n".join(odd.read_text().splitlines()[:-1]))
    with_new_rows = cli(*joined[name].arguments)
    refused(with_new_rows, "Nothing was trained", "of the earlier rows")
    assert with_new_rows.stdout == ""
    refused(cli("resume", out), "team")
    refused(team("start", "<i>t</i>"), "finished")
    late = cli("join", team("invite", "<i>t</i>", "late").stdout.strip(), odd, "--out", out.with_name("late"), "--yes")
    refused(late, "is over", "once the next is defined")


def test_a_file_or_a_folder_that_does_not_fit_is_refused_and_the_invitation_stays_good(
    cli, team, coordinator, hospitals, tmp_path
):
    Path("columns.toml").write_text('[columns]\nage.type = "number"\ndose.type = "number"\nward.type = "category"')
    options = ["--dictionary", "columns.toml", "--method", "fedavg", "--rounds", 10**6]
    team("create", "fit", "--target", "readmitted", *options)
    first = coordinator.join_all("fit", {"basel": shutil.copy(hospitals["basel"], tmp_path / "basel.csv")})["basel"]
    invitation, frame = coordinator.invite("fit", "bern"), pd.read_csv(hospitals["bern"])
    for bad, words in (
        (frame.drop(columns="dose"), "'dose'"),
        (frame.drop(columns="readmitted"), "'readmitted'"),
        (frame.assign(age="old"), "'age'"),
    ):
        bad.to_csv("bad.csv", index=False)
        refused(cli("join", invitation, "bad.csv", "--out", "bern", "--yes"), words)
    refused(cli("join", invitation, "none.csv", "--out", "bern", "--yes"), "none.csv")
    refused(cli("join", invitation[:-9], hospitals["bern"], "--out", "bern", "--yes"), "cut short")
    refused(cli("join", invitation, hospitals["bern"], "--out", tmp_path, "--yes"), "not an empty folder")
    refused(cli("join", invitation, hospitals["bern"], "--out", "bern", "--model", "linear"), "share weights")
    refused(cli("edge", invitation, "--home", "edge"), "for a member")
    parsed = Invitation.parse(invitation)
    forged = replace(parsed, address=replace(parsed.address, fingerprint="00" * 32)).text()
    refused(cli("join", forged, hospitals["bern"], "--out", "bern", "--yes"), "not the one that made the invitation")
    first.kill()
    refused(
        cli("join", invitation, hospitals["bern"], "--out", coordinator.out("fit", "basel"), "--yes"),
        "belongs to 'basel'",
    )
    refused(cli("join", first.arguments[1], hospitals["basel"], "--out", "second", "--yes"), "has been used")

    second = coordinator.spawn("join", invitation, hospitals["bern"], "--out", tmp_path / "bern", "--yes")
    first.start()
    until(lambda: coordinator.member("fit", "bern")["joined"], coordinator.outputs)
    coordinator.start("fit")
    coordinator.reach("fit", 1)
    first.kill(), second.kill()
    pd.read_csv(hospitals["basel"]).iloc[1:].to_csv(tmp_path / "basel.csv", index=False)
    refused(cli(*first.arguments), "not those that basel joined with")


@pytest.mark.long
def test_own_code_runs_only_where_its_user_names_it(cli, team, coordinator, hospitals, tmp_path):
    for folder, activation in (("initiator", "Tanh"), ("member", "Tanh"), ("other", "ReLU"), (".", "Tanh")):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "ours.py").write_text(CUSTOM_CODE.format(activation))
    options = ["--target", "readmitted", "--rounds", 2, "--quorum", 1, "--no-secure-sum"]
    assert (
        team(
            "create", "own", *options, "--model", "initiator/ours.py:net", "--method", "initiator/ours.py:Telling"
        ).returncode
        == 0
    )
    assert "initiator" not in json.dumps(coordinator.status("own")["task"])

    join = [
        "join",
        coordinator.invite("own", "bern"),
        hospitals["bern"],
        "--out",
        coordinator.out("own", "bern"),
        "--yes",
    ]
    method, model = ["--method", f"{tmp_path}/member/ours.py:Telling"], ["--model", f"{tmp_path}/member/ours.py:net"]
    refused(cli(*join), "ours:Telling", "--method")
    refused(cli(*join, *method), "ours:net", "--model")
    refused(cli(*join, *method, *model), "--allow-samples")
    assert not (tmp_path / "ours.ran").exists() and not coordinator.member("own", "bern")["joined"]

    wrong = coordinator.spawn(*join, *method, "--model", f"{tmp_path}/other/ours.py:net", "--allow-samples")
    until(lambda: coordinator.member("own", "bern")["joined"])
    team("start", "own")
    assert wrong.wait() == 2 and "not the one that the coordinator has" in wrong.output and "RAW ROWS" in wrong.output
    results = coordinator.finish("own", {"bern": coordinator.spawn(*join, *method, *model, "--allow-samples")})
    data = tailorfed.load({"bern": pd.read_csv(hospitals["bern"])}, target="readmitted")
    assert_same_models(results, tailorfed.run(data, method[1], model=model[1], rounds=2, quiet=True))


def test_a_simulations_settings_make_the_task(team, coordinator, hospitals, tmp_path):
    data = tailorfed.load(hospitals["bern"].parent, target="readmitted")
    tailorfed.run(
        data,
        "ditto",
        set={"ditto.lam": 2},
        rounds=1,
        model="linear",
        out=tmp_path / "run",
        executor="reference",
        quiet=True,
    )
    assert team("create", "liked", "--config", tmp_path / "run" / "settings.toml", "--rounds", 9).returncode == 0
    task = coordinator.status("liked")["task"]
    assert (task["model"], task["training"]["rounds"], task["methods"]["ditto"]["lam"]) == ("linear", 9, 2)
    assert task["data"] == {"target": "readmitted"} and "executor" not in task["training"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "fedampp"], "fedamp"),
        (["--method", "fedmd"], "--public"),
        (["--method", "fedasync,fedavg"], "asynchronous"),
        (["--method", "fedamp", "--schedule", "fedasync"], "side by side"),
        (["--model", "mlp:x,3"], "mlp"),
        (["--model", "mlp:abc"], "Only mlp takes widths"),
        (["--columns", "age,Readmitted"], "is the target"),
        (["--columns", "age,dose", "--target", "dose>100"], "is the target"),
        (["--model", "nowhere:net"], "nowhere"),
        (["--metric", "f7"], "f7"),
        (["--set", "ditto.lamb=1"], "lam"),
        (["--client-model", "bern=linear"], "one model"),
        (["--patience", "0"], "--patience"),
        (["--quorum", "-1"], "--quorum"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_task_that_cannot_work_is_refused(team, options, words):
    refused(team("create", "bad", "--target", "readmitted", *options), words)
    refused(team("status", "bad"), "no team 'bad'")


def test_other_slips(cli, team, coordinator):
    team("create", "slips", "--target", "readmitted", "--method", "fedamp")
    refused(team("create", "SLIPS", "--target", "y"), "already")
    refused(team("status", "slip"), "Did you mean 'slips'")
    refused(team("invite", "slips", "a\nb"), "printable")
    refused(team("invite", "slips", "east", "--as-edge"), "cannot run through edges", "side by side")
    refused(team("invite", "slips", "bern", "--edge", "east"), "no member 'east'")
    refused(team("pause", "slips"), "only a running team")
    refused(cli("team", "status", "slips", "--home", "nowhere"), "no coordinator's home")
    refused(cli("serve", coordinator.home.path, "--listen", f"127.0.0.1:{free_port()}"), "Another coordinator")
    refused(cli("serve", "new", "--listen", f"127.0.0.1:{coordinator.port}"), "Nothing can listen")
    refused(cli("serve", "new", "--listen", "everywhere"), "HOST:PORT")
    refused(cli("serve", "new", "--public-url", "http://localhost"), "--public-url")
    refused(cli("serve", "new", "--certificate", "none.pem"), "none.pem")
    refused(cli("team", "invite", "slips", "bern", "--home", "new"), "no team")
    refused(cli("leave", "new"), "not the folder of a member")


def test_what_is_said_of_a_team_without_a_target_and_of_one_that_is_over(team, coordinator):
    refused(team("create", "brief", "--columns", "age"), "--target")
    assert "Without --target" in team("create", "brief").stderr
    assert "brief is stopped." in team("stop", "brief").stderr
    teams.move(coordinator.home, coordinator.status("brief")["id"], ["stopped"], "failed", "a test")
    assert "brief has failed: " in team("status", "brief").stdout
    refused(team("stop", "brief"), "brief has failed already")


@pytest.mark.long
def test_a_supplied_certificate_is_pinned_by_its_issuer_and_checked_by_name(tmp_path):
    def issued():
        (tmp_path / "issuer" / "server.pem").unlink(missing_ok=True)
        own = tls.self_signed_identity(tmp_path / "issuer", ["localhost"])
        (tmp_path / "chain.pem").write_text(own.certificate.read_text() + own.anchor)

    issued()
    visits().to_csv(tmp_path / "all.csv", index=False)
    port = free_port()
    coordinator = Coordinator(
        tmp_path, "--certificate", tmp_path / "chain.pem", "--public-url", f"localhost:{port}", port=port
    )
    try:
        options = ["--client", "hospital", "--method", "fedavg", "--rounds", 1, "--no-secure-sum"]
        coordinator.team("create", "t", "--target", "readmitted", *options)
        joined = coordinator.join_all("t", {"bern": tmp_path / "all.csv"})
        parsed = Invitation.parse(coordinator.invite("t", "basel"))
        misnamed = replace(parsed, address=replace(parsed.address, url=coordinator.url)).text()
        stranger = coordinator.spawn("join", misnamed, tmp_path / "all.csv", "--out", tmp_path / "basel", "--yes")
        assert stranger.wait() == 1 and "mismatch" in stranger.output

        coordinator.server.kill()
        issued()
        coordinator.server.start()
        coordinator.team("start", "t")
        data = coordinator.finish("t", joined)["bern"].results["data"]
        assert data["n_train"] + data["n_val"] + data["n_test"] == (visits().hospital == "bern").sum()
    finally:
        coordinator.close()
