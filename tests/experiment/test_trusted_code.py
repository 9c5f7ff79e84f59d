"""A run folder runs only code that the user has named on this machine."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
from support import load_visits, visits

import tailorfed
from tailorfed import InputError
from tailorfed.user_code.importing import import_named
from tailorfed.user_code.trust import list_path

CODE = """
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from tailorfed.methods import Method

Path(__file__).with_suffix(".ran").touch()


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.layer(x)


@dataclass(frozen=True)
class Mine(Method):
    def architecture(self, model, problem):
        return model
"""
DATA = ["visits.csv", "--client", "hospital", "--target", "readmitted"]
QUICK = ["--no-baselines", "--executor", "reference"]
USES = {
    "predict": ["predict", "run", "visits.csv"],
    "export": ["export", "run", "--client", "bern"],
    "adapt": ["adapt", "run", "new.csv", "--client", "new", "--rounds", 1],
    "resume": ["resume", "run", "--rounds", 2],
    "config": ["run", "--config", "run/settings.toml", "--out", "again"],
}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """A machine on which nothing is trusted yet."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    rows = visits()
    rows.to_csv("visits.csv", index=False)
    rows.head(30).drop(columns="hospital").to_csv("new.csv", index=False)
    for name in ("mine", "theirs"):
        (tmp_path / f"{name}.py").write_text(CODE)


def train(cli):
    done = cli(
        "run", *DATA, *QUICK, "--rounds", 1, "--model", "mine.py:Net", "--method", "mine.py:Mine", "--out", "run"
    )
    assert done.returncode == 0, done.stderr


def edit(folder, old, new):
    for path in (folder / "run.json", folder / "settings.toml"):
        path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("name", ["Net", "Mine"])
def test_no_command_runs_the_code_of_an_edited_folder(cli, tmp_path, name):
    train(cli)
    edit(tmp_path / "run", f"mine.py:{name}", f"theirs.py:{name}")
    for use, command in USES.items():
        refused = cli(*command)
        assert not (tmp_path / "theirs.ran").exists(), use
        assert refused.returncode == 2, use
        assert f"tailorfed trust {tmp_path / 'theirs.py'}:{name}" in refused.stderr
    assert cli("trust", f"theirs.py:{name}").returncode == 0
    assert not (tmp_path / "theirs.ran").exists()
    assert cli(*USES["predict"]).returncode == 0
    assert (tmp_path / "theirs.ran").exists()


def test_a_users_own_run_needs_no_further_step_even_when_moved(cli, tmp_path, monkeypatch):
    train(cli)
    for use in ("predict", "adapt", "resume", "config"):
        assert cli(*USES[use]).returncode == 0, use
    (tmp_path / "elsewhere").mkdir()
    shutil.move("run", "elsewhere/moved")
    monkeypatch.chdir("elsewhere")
    assert cli("predict", "moved", "../visits.csv").returncode == 0


def test_on_another_machine_naming_the_code_is_enough(tmp_path):
    model, method = import_named("mine.py:Net"), import_named("mine.py:Mine")
    list_path().unlink()
    options = {"rounds": 1, "baselines": False, "executor": "reference", "quiet": True}
    expected = tailorfed.run(load_visits("visits.csv"), method, model=model, out="run", **options).predict("visits.csv")
    assert tailorfed.open_run("run").predict("visits.csv").equals(expected)
    list_path().unlink()
    with pytest.raises(InputError, match="tailorfed trust"):
        tailorfed.open_run("run").predict("visits.csv")
    assert tailorfed.open_run("run", model="mine.py:Net", methods="mine.py:Mine").predict("visits.csv").equals(expected)


def test_a_module_name_does_not_pass_its_trust_to_a_namesake_in_the_folder(cli, tmp_path, monkeypatch):
    for parent in (tmp_path, tmp_path / "received"):
        (parent / "trust_test_package").mkdir(parents=True)
        (parent / "trust_test_package" / "__init__.py").write_text(CODE)
    train(cli)
    assert cli("trust", "trust_test_package:Net").returncode == 0
    edit(tmp_path / "run", f"{tmp_path / 'mine.py'}:Net", "trust_test_package:Net")
    sys.path.remove(str(tmp_path))
    monkeypatch.chdir("received")
    assert "tailorfed trust" in cli("predict", "../run", "../visits.csv").stderr
    assert not list(tmp_path.glob("*/**/*.ran"))


def test_a_stream_runs_only_trusted_code(cli, tmp_path):
    rows = visits(600)
    rows.assign(hour=range(len(rows))).to_csv("visits.csv", index=False)
    code = ["--model", "mine.py:Net", "--method", "mine.py:Mine"]
    started = cli("stream", *DATA, *QUICK, *code, "--time", "hour", "--epochs", 1, "--out", "run")
    assert started.returncode == 0, started.stderr
    assert cli("resume", "run").returncode == 0
    for name in ("Net", "Mine"):
        edit(tmp_path / "run", f"mine.py:{name}", f"theirs.py:{name}")
        for command in (["resume", "run"], USES["predict"]):
            assert "tailorfed trust" in cli(*command).stderr
        edit(tmp_path / "run", "theirs.py", "mine.py")
    assert not (tmp_path / "theirs.ran").exists()


def test_a_members_folder_runs_only_trusted_code(cli, tmp_path):
    member = shutil.copytree(Path(__file__).parents[1] / "fixtures/team-format-1/members/1-6265726e", "member")
    member = Path(member)
    manifest = json.loads((member / "run.json").read_text())
    manifest["models"][0]["name"] = "theirs.py:Net"
    (member / "run.json").write_text(json.dumps(manifest))
    assert "tailorfed trust" in cli("export", member, "--client", manifest["clients"][0]).stderr
    assert not (tmp_path / "theirs.ran").exists()


def test_a_folder_cannot_send_the_work_to_a_ray_cluster_of_its_choice(cli, tmp_path):
    train(cli)
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        edit(
            tmp_path / "run",
            'runtime = "local"',
            f'runtime = "ray"\nray_address = "127.0.0.1:{cluster.getsockname()[1]}"',
        )
        for use in ("resume", "config"):
            assert "names the Ray cluster" in cli(*USES[use]).stderr
        cluster.setblocking(False)
        with pytest.raises(BlockingIOError):
            cluster.accept()
    assert cli(*USES["resume"], "--runtime", "local").returncode == 0
