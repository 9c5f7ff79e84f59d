"""A task in one file, examples/own_task.py, through the whole product."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance
from tasks.counts import EXAMPLE, POISSON, visits

import tailorfed
from tailorfed import InputError
from tailorfed.data.schema import Schema
from tailorfed.tasks import CLASSIFICATION, MeanMetric, Task, find_task, register_task


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """FedAvg with one full batch a round is gradient descent on all rows."""
    folder = tmp_path_factory.mktemp("counts")
    table = visits()
    table.to_csv(folder / "visits.csv", index=False)
    data = tailorfed.load(
        folder / "visits.csv", client="clinic", target="visits", task=POISSON, split_column="part", val_share=0
    )
    options = {"rounds": 80, "lr": 0.3, "batch_size": 200, "executor": "reference", "baselines": False}
    return tailorfed.run(data, "fedavg", model="linear", out=folder / "run", quiet=True, **options), table


def test_the_model_is_scikit_learns_poisson_regression(fitted):
    result, table = fitted
    train, test = table[table.part == "train"], table[table.part == "test"]
    oracle = PoissonRegressor(alpha=0, tol=1e-10).fit(result.encode(train).double(), train.visits)
    predicted = result.predict(test)
    assert list(predicted) == ["client", "prediction", "p_zero"]
    assert predicted.prediction.to_numpy() == pytest.approx(oracle.predict(result.encode(test).double()), rel=1e-4)
    assert predicted.p_zero.to_numpy() == pytest.approx(np.exp(-predicted.prediction.to_numpy()))


def test_its_scores_and_naive_answer_are_scikit_learns(fitted):
    result, table = fitted
    train, test = table[table.part == "train"], table[table.part == "test"]
    predicted = result.predict(test).prediction
    metrics = result.results["methods"]["fedavg"]["metrics"]
    assert result.results["metric"] == "deviance" and result.results["data"]["task"] == "poisson"
    assert metrics["deviance"]["pooled"] == pytest.approx(mean_poisson_deviance(test.visits, predicted), rel=1e-5)
    assert metrics["mae"]["pooled"] == pytest.approx(mean_absolute_error(test.visits, predicted), rel=1e-5)
    means = test.clinic.map(train.groupby("clinic").visits.mean())
    assert result.results["naive"]["test"]["pooled"] == pytest.approx(mean_poisson_deviance(test.visits, means), 1e-5)


def test_its_report_needs_neither_its_code_nor_pytorch(fitted, tmp_path):
    shutil.copytree(fitted[0].path, tmp_path / "run")
    (tmp_path / "run" / "report.html").unlink()
    program = f"""if True:
        import sys
        from tailorfed.cli import main
        sys.argv = ["tailorfed", "report", {str(tmp_path / "run")!r}]
        try:
            main()
        finally:
            assert not [name for name in sys.modules if "own_task" in name or name == "torch"]
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Poisson deviance" in page and "how unlikely the true counts were" in page and "mean count" in page


def test_a_run_folder_runs_no_task_that_the_user_has_not_named(fitted, tmp_path):
    shutil.copytree(fitted[0].path, tmp_path / "run")
    planted = tmp_path / "planted.py"
    planted.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n" + EXAMPLE.read_text())
    settings = tmp_path / "run" / "settings.toml"
    assert str(EXAMPLE) in settings.read_text()
    settings.write_text(settings.read_text().replace(str(EXAMPLE), str(planted)))
    for opener in (tailorfed.open_run, tailorfed.resume):
        with pytest.raises(InputError, match="code that you have not used"):
            opener(tmp_path / "run")
    with pytest.raises(InputError, match="no task"):
        find_task(f"{planted}:Poisson")
    with pytest.raises(ValueError, match="no task"):
        Schema(task=f"{planted}:Poisson", target="y", input_shape=(1,))
    assert not (tmp_path / "ran").exists()


def test_the_task_refuses_targets_that_it_cannot_take():
    table = visits().drop(columns="part")
    with pytest.raises(InputError, match="negative value"):
        data = tailorfed.load(table.assign(visits=table.visits - 1), client="clinic", target="visits", task=POISSON)
        tailorfed.run(data, "fedavg", quiet=True)
    data = tailorfed.load(table, client="clinic", target="visits", task=POISSON)
    with pytest.raises(InputError, match="fedproto cannot do poisson"):
        tailorfed.run(data, "fedproto", quiet=True)
    with pytest.raises(InputError, match="is for regression, and this task is poisson"):
        tailorfed.run(data, "fedavg", metric="rmse", quiet=True)


def test_a_task_is_its_name():
    assert CLASSIFICATION == "classification" and {"classification": 1}[CLASSIFICATION] == 1
    assert json.dumps(CLASSIFICATION) == '"classification"' and f"{CLASSIFICATION}" == "classification"
    assert type(pickle.loads(pickle.dumps(CLASSIFICATION))) is type(CLASSIFICATION)


def test_an_unfinished_task_is_refused_with_what_it_lacks():
    class Bare(Task):
        pass

    class Unscored(Task):
        loss = naive_outputs = print

    class Regression(Unscored):
        metrics = (MeanMetric("m", "m", "m", print),)

    for kind, message in (
        (Bare, "loss and naive_outputs"),
        (Unscored, "metrics"),
        (Regression, "another `name`"),
        (dict, "not a task"),
    ):
        with pytest.raises(InputError, match=message):
            register_task(kind)


@pytest.mark.long
def test_the_default_methods_learn_it_and_its_commands_work(cli, tmp_path):
    table = visits(rows=200).drop(columns="part")
    table.to_csv("visits.csv", index=False)
    shutil.copy(EXAMPLE, "counts.py")
    run = ["run", "visits.csv", "--client", "clinic", "--target", "visits", "--task", "counts.py:Poisson"]
    done = cli(*run, "--rounds", 20, "--out", "run")
    assert done.returncode == 0, done.stderr
    results = json.loads(Path("run/results.json").read_text())
    assert {name: method["status"] for name, method in results["methods"].items()} == dict.fromkeys(
        ("local", "fedavg", "auto"), "ok"
    )
    # Counts drawn from their true rates have a deviance of about 1.1, and one model for all clinics cannot reach that.
    scores = {name: method["test"]["pooled"] for name, method in results["methods"].items()}
    assert (
        scores["auto"] < 1.4 and scores["local"] < 1.6 and min(scores["fedavg"], results["naive"]["test"]["pooled"]) > 2
    )

    new = visits(rows=300, seed=1)
    new.drop(columns=["visits", "part"]).to_csv("new.csv", index=False)
    for method in ("auto", "local"):
        predicted = pd.read_csv(io.StringIO(cli("predict", "run", "new.csv", "--method", method).stdout))
        assert list(predicted) == ["client", "prediction", "p_zero"]
        assert mean_poisson_deviance(new.visits, predicted.prediction) < 1.6


@pytest.mark.long
def test_it_is_exported_with_its_link(fitted, tmp_path):
    result, table = fitted
    result.export("bern", tmp_path / "model")
    table.drop(columns="clinic").to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, tmp_path / "model" / "predict.py", tmp_path / "rows.csv"]
    exported = pd.read_csv(io.StringIO(subprocess.run(command, check=True, capture_output=True, text=True).stdout))
    assert exported.prediction.to_numpy() == pytest.approx(result.predict(table, client="bern").prediction, rel=1e-4)


@pytest.mark.long
def test_it_is_learned_from_a_stream_that_goes_on(tmp_path):
    table = visits(rows=500).drop(columns="part").assign(day=np.tile(np.arange(500), 3)).sort_values("day")
    table[:900].to_csv(tmp_path / "visits.csv", index=False)
    options = {"client": "clinic", "target": "visits", "time": "day", "task": POISSON}
    tailorfed.stream(tmp_path / "visits.csv", "ditto", model="linear", out=tmp_path / "run", quiet=True, **options)
    table.to_csv(tmp_path / "visits.csv", index=False)
    result = tailorfed.resume(tmp_path / "run", quiet=True)
    scores = {name: method["test"]["pooled"] for name, method in result.results["methods"].items()}
    assert result.results["metric"] == "deviance" and scores["ditto"] < min(2, scores["frozen"])
    assert "Poisson deviance" in (tmp_path / "run" / "report.html").read_text()
