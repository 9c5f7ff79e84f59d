import contextlib
import io
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from support import assert_same_run, visits

import tailorfed

RUN = ["run", "visits.csv", "--client", "hospital", "--target", "readmitted", "--rounds", 3]


@pytest.fixture
def table(cli):
    visits().to_csv("visits.csv", index=False)


def test_help_imports_nothing_heavy():
    script = "import sys, tailorfed.cli.commands; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_run_then_predict_report_and_run_again_from_the_settings(cli, table):
    done = cli(*RUN, "--method", "ditto,fedcp", "--set", "ditto.lam=0.5", "--drop", "dose")
    assert done.returncode == 0
    assert "Task: classification" in done.stderr
    assert done.stdout.splitlines()[-1] == "Report: runs/visits/report.html"

    new = visits(12, seed=3).drop(columns=["readmitted", "dose"]).assign(ward="unheard of")
    new.to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(cli("predict", "runs/visits", "new.csv", "--method", "fedcp").stdout))
    assert list(predicted) == ["client", "prediction", "p_no", "p_yes"]
    pd.testing.assert_frame_equal(predicted, tailorfed.open_run("runs/visits").predict(new, method="fedcp"))

    report = Path("runs/visits/report.html")
    page = report.read_bytes()
    report.unlink()
    assert (cli("report", "runs/visits").returncode, report.read_bytes() == page) == (0, True)

    assert cli("run", "--config", "runs/visits/settings.toml").returncode == 0
    assert_same_run(tailorfed.open_run("runs/visits"), tailorfed.open_run("runs/visits-2"))


def test_a_written_config_takes_paths_from_its_own_folder_and_options_override_it(cli):
    Path("project").mkdir()
    visits().to_csv("project/visits.csv", index=False)
    config = """
        methods = ["ditto"]
        rounds = 9
        batch-size = 4
        baselines = false
        set.ditto.lam = 2
        [data]
        source = "visits.csv"
        client = "hospital"
        target = "readmitted"
    """
    Path("project/run.toml").write_text(textwrap.dedent(config))
    assert cli("run", "--config", "project/run.toml", "--rounds", 2, "--out", "a").returncode == 0
    results = tailorfed.open_run("a").results
    assert (list(results["methods"]), results["methods"]["ditto"]["settings"]["lam"]) == (["ditto"], 2)
    assert (results["run"]["rounds"], results["run"]["settings"]["batch_size"]) == (2, 4)


def test_own_model_and_method_by_name_work_from_another_folder_later(cli, table, monkeypatch, tmp_path):
    code = """
        from torch import nn
        from tailorfed.methods import Method

        class Net(nn.Module):
            def __init__(self, inputs, outputs):
                super().__init__()
                self.only = nn.Linear(inputs, outputs)
            def forward(self, x):
                return self.only(x)

        class Mine(Method):
            pass
    """
    Path("own_code.py").write_text(textwrap.dedent(code))
    assert cli(*RUN, "--model", "own_code:Net", "--method", "own_code:Mine", "--out", "a").returncode == 0
    monkeypatch.chdir("a")
    assert cli("resume", ".", "--rounds", 4).returncode == 0
    assert len(cli("predict", ".", tmp_path / "visits.csv", "--method", "mine").stdout.splitlines()) == 181


def test_awkward_names_stay_text(cli):
    names = {"basel": "007", "bern": "../<b>[red]", "zurich": "=cmd|' /C calc'!A0"}
    visits().replace({"hospital": names, "readmitted": {"yes": "-ve", "no": "NO"}}).to_csv("visits.csv", index=False)
    assert "../<b>[red]" in cli(*RUN, "--method", "fedper", "--out", "a").stdout
    for flags, formula in (([], "'" + names["zurich"]), (["--verbatim"], names["zurich"])):
        predicted = pd.read_csv(io.StringIO(cli("predict", "a", "visits.csv", *flags).stdout), dtype=str)
        assert set(predicted.client) == {"007", names["bern"], formula}
        assert set(predicted.prediction) == {"-ve", "NO"}
    exported = Path(cli("export", "a", "--client", names["bern"], "--format", "torch").stdout.strip())
    assert exported.resolve().parent == Path("a/exports").resolve()


def test_names_outside_cp1252_reach_a_file_whole_where_that_is_the_outputs_encoding(cli):
    visits().replace({"hospital": {"bern": "病院"}, "readmitted": {"yes": "да"}}).to_csv("visits.csv", index=False)

    def redirected(*arguments):
        with Path("out.txt").open("w", encoding="cp1252") as file, contextlib.redirect_stdout(file):
            assert cli(*arguments).returncode == 0
        return Path("out.txt").read_bytes()

    assert b"Report: " in redirected(*RUN, "--method", "fedper", "--executor", "reference", "--out", "a")
    predicted = pd.read_csv(io.BytesIO(redirected("predict", "a", "visits.csv")))
    assert (set(predicted.client), set(predicted.prediction)) == ({"basel", "病院", "zurich"}, {"да", "no"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "There is no data"),
        (["run", "visit.csv"], "visits.csv"),
        ([*RUN, "--target", "readmited"], "Did you mean 'readmitted'"),
        ([*RUN, "--time", "ward"], "--time needs dates or numbers"),
        ([*RUN, "--task", "regression"], "--task regression needs numbers"),
        ([*RUN, "--method", "dito"], "Did you mean 'ditto'"),
        ([*RUN, "--method", "ditto", "--set", "ditto.lamb=1"], "Did you mean 'lam'"),
        ([*RUN, "--method", "ditto", "--set", "ditto.lam=much"], "ditto.lam cannot be 'much'"),
        ([*RUN, "--set", "fedprox.mu=1"], "--method fedprox"),
        ([*RUN, "--set", "lam"], "ditto.lam=0.1"),
        ([*RUN, "--model", "mpl"], "Did you mean 'mlp'"),
        ([*RUN, "--model", "absent:make"], "cannot be imported"),
        ([*RUN, "--lr", "nan"], "--lr cannot be"),
        ([*RUN, "--batch-size", 0], "--batch-size cannot be 0"),
        ([*RUN, "--optimizer", "lion"], "'sgd', 'adam'"),
        ([*RUN, "--epochs", 2, "--steps", 3], "Keep one"),
        ([*RUN, "--out", "visits.csv"], "not an empty folder"),
        ([*RUN, "--out", "visits.csv/below"], "cannot be made"),
        (["run", "--config", "visits.csv"], "not valid TOML"),
        (["resume", "nowhere"], "not a run folder"),
        (["predict", ".", "visits.csv"], "not a run folder"),
    ],
)
def test_bad_input_gets_exit_2_and_one_line(cli, table, arguments, message):
    refused = cli(*arguments)
    assert (refused.returncode, refused.stdout, len(refused.stderr.splitlines())) == (2, "", 1)
    assert message in refused.stderr
    assert [path.name for path in Path().iterdir()] == ["visits.csv"]


def test_a_finished_run_is_never_overwritten_and_its_misuse_is_explained(cli, table):
    cli(*RUN, "--method", "ditto", "--out", "a")
    before = Path("a/results.json").read_bytes()
    visits(3).assign(hospital="zuerich").to_csv("unknown.csv", index=False)
    visits(3).drop(columns="hospital").to_csv("nameless.csv", index=False)
    for arguments, message in [
        ([*RUN, "--out", "a"], "never overwritten"),
        (["predict", "a", "unknown.csv"], "Did you mean 'zurich'"),
        (["predict", "a", "nameless.csv"], "--client"),
        (["predict", "a", "visits.csv", "--method", "dito"], "Did you mean 'ditto'"),
        (["export", "a", "--client", "berne"], "Did you mean 'bern'"),
    ]:
        refused = cli(*arguments)
        assert (refused.returncode, message in refused.stderr) == (2, True), refused.stderr
    assert Path("a/results.json").read_bytes() == before
    next(Path("a/methods/ditto/models").glob("*.safetensors")).write_bytes(b"cut")
    assert "is damaged" in cli("predict", "a", "visits.csv", "--method", "ditto").stderr


def test_methods_lists_settings_for_people_and_scripts(cli):
    listed = {entry["name"]: entry for entry in json.loads(cli("methods", "--json").stdout)}
    assert listed["fedamp"]["server_sees"] == "each upload"
    assert listed["per-fedavg"]["settings"]["variant"]["choices"] == ["first-order", "hessian-free", "exact"]
    assert "lam = 15.0" in cli("methods").stdout
