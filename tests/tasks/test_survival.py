"""Survival from a table to predictions, exports and the report."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from sksurv.metrics import concordance_index_censored
from tasks.follow_ups import CLINICS, OPTIONS, patients
from torch import nn

import tailorfed
from tailorfed import InputError

PLAIN = {"baselines": False, "quiet": True, "executor": "reference"}


@pytest.fixture(scope="module")
def table():
    rows = patients(900)
    return rows.assign(part=np.where(np.arange(900) % 3, "train", "test"))


@pytest.fixture(scope="module")
def result(table, tmp_path_factory):
    data = tailorfed.load(table, **OPTIONS, split_column="part")
    return tailorfed.run(data, "fedper", model="linear", rounds=8, out=tmp_path_factory.mktemp("run"), **PLAIN)


def test_predictions_give_the_reported_c_index_and_each_clinics_own_curve(result, table):
    test = table[table.part == "test"]
    predicted = result.predict(test, at=[0, 180, 365.5])
    assert list(predicted) == ["client", "prediction", "survival_0", "survival_180", "survival_365.5"]
    wanted = concordance_index_censored(test.died == 1, test.days, predicted.prediction)[0]
    assert result.results["methods"]["fedper"]["test"]["pooled"] == pytest.approx(wanted, abs=1e-4) and wanted > 0.7
    assert (predicted.survival_0 == 1).all() and (predicted["survival_365.5"] < predicted.survival_180).all()
    typical = pd.DataFrame({"clinic": list(CLINICS), "age": 60, "marker": 0, "smokes": 0})
    true = [np.exp(-((365 / scale) ** shape)) for shape, scale in CLINICS.values()]
    assert result.predict(typical, at=365).survival_365.tolist() == pytest.approx(true, abs=0.1)


def test_the_command_takes_times_and_says_which_lie_beyond_the_events(result, table, cli):
    table.head(3).drop(columns=["days", "died"]).to_csv("new.csv", index=False)
    done = cli("predict", result.path, "new.csv", "--at", "180,99999")
    assert done.stdout.startswith("client,prediction,survival_180,survival_99999\n")
    assert "flat" in done.stderr and "survival_180" not in done.stderr
    for wrong in ("-1", "soon", "nan", ""):
        done = cli("predict", result.path, "new.csv", f"--at={wrong}")
        assert done.returncode == 2 and "--at takes times" in done.stderr and not done.stdout


def test_the_report_has_curves_whose_every_step_is_of_five_events(result, table):
    curves = result.results["time_to_event"]
    assert "Survival by predicted risk" in (result.path / "report.html").read_text()
    groups = curves["risk_groups"]["fedper"]
    assert sum(group["rows"] for group in groups) == 300
    observed = [group["at_horizon"]["survival"] for group in groups]
    assert len(groups) > 2 and observed == sorted(observed, reverse=True)
    for clinic, curve in curves["clients"].items():
        events = table[(table.clinic == clinic) & (table.part == "train") & (table.died == 1)].days
        assert np.histogram(events, [0, *(point["time"] for point in curve)])[0].min() >= 5


@pytest.mark.long
def test_one_clients_linear_model_is_coxs():
    rows = patients(1500).query("clinic == 'graz'")
    cox = CoxPHFitter().fit(rows.drop(columns="clinic"), "days", "died")
    data = tailorfed.load(rows, **OPTIONS, test_share=0, val_share=0)
    result = tailorfed.run(data, "local", model="linear", rounds=300, batch_size=len(rows), lr=0.5, **PLAIN)
    people = pd.DataFrame(np.vstack([np.zeros(3), np.eye(3)]) + np.array([60, 0, 0]), columns=cox.params_.index)
    predicted = result.predict(people, at=[100, 300, 600])
    assert (predicted.prediction[1:] - predicted.prediction[0]).tolist() == pytest.approx(
        cox.params_.tolist(), rel=0.03
    )
    wanted = cox.predict_survival_function(people, [100, 300, 600]).T
    assert predicted.filter(like="survival").to_numpy() == pytest.approx(wanted.to_numpy(), abs=0.025)


@pytest.mark.long
@pytest.mark.parametrize("format", ["onnx", "torch"])
def test_an_export_predicts_the_same_curves(result, table, tmp_path, format):
    rows = table[table.clinic == "graz"].head(20)
    rows.to_csv(tmp_path / "new.csv", index=False)
    folder = result.export("graz", tmp_path / "export", format=format)
    command = [sys.executable, folder / "predict.py", tmp_path / "new.csv", "--at", "30,365"]
    found = pd.read_csv(io.StringIO(subprocess.run(command, capture_output=True, text=True, check=True).stdout))
    wanted = result.predict(rows, at=[30, 365]).reset_index(drop=True)
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-4)
    assert len(json.loads((folder / "model.json").read_text())["times"]) == 10


@pytest.mark.long
def test_auto_serves_a_client_without_events_and_events_at_time_zero():
    rows = patients(500)
    rows.loc[rows.clinic == "linz", "died"] = 0
    rows.loc[rows.index[rows.died == 1][:12], "days"] = 0
    result = tailorfed.run(tailorfed.load(rows, **OPTIONS), rounds=10, quiet=True)
    auto = result.results["methods"]["auto"]
    assert auto["clients"]["linz"]["test"] is None and 0 <= auto["clients"]["linz"]["chance_of_gain"] <= 1
    assert auto["test"]["pooled"] > result.results["naive"]["test"]["pooled"] > 0.5
    for method in ("auto", "local"):
        survival = result.predict(rows, method=method, at=365).groupby("client").survival_365.mean()
        assert survival["linz"] > 0.9 and survival["graz"] < 0.6


class Risk(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.out = nn.Linear(inputs, 1)

    def forward(self, x):
        return self.out(x)[:, 0]


def test_a_users_network_gives_one_risk_score_from_arrays():
    rows = patients(200)
    x = ((rows[["age", "marker"]] - [60, 0]) / [10, 1]).to_numpy(np.float32)
    data = tailorfed.load({"only": (x, (rows.days.to_numpy(), rows.died.to_numpy()))}, task="survival")
    result = tailorfed.run(data, "fedper", model=Risk(2), rounds=5, **PLAIN)
    assert np.corrcoef(result.predict(x).prediction, x @ [0.6, -0.5])[0, 1] > 0.9
    assert result.results["time_to_event"]["everyone"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(days=rows.days.mask(rows.index < 2, -3.5)), "negative"),
        (lambda rows: rows.assign(died=rows.index % 3), "'died'"),
        (lambda rows: rows.assign(died=0), "'died'"),
        (lambda rows: rows.assign(relapse=rows.days.where(rows.index % 2 == 0, rows.age)), "drop='relapse'"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        tailorfed.load(change(patients(200)), **OPTIONS).prepare(0)


def test_a_method_that_needs_classes_is_refused(table):
    with pytest.raises(InputError, match=r"fedproto.*survival"):
        tailorfed.run(tailorfed.load(table, **OPTIONS), "fedproto", **PLAIN)


@pytest.mark.parametrize(
    ("time", "event"), [("days", "died"), ("T", "E"), ("time", "status"), ("futime", "fustat"), ("OS.time", "OS")]
)
def test_without_event_neither_a_time_nor_its_event_predicts_the_other(time, event):
    rows = patients(200).rename(columns={"days": time, "died": event})
    for target, other in ((time, event), (event, time)):
        with pytest.raises(InputError, match=f"target='{time}'.*event='{event}'"):
            tailorfed.load(rows, client="clinic", target=target)
        assert tailorfed.load(rows, client="clinic", target=target, drop=other)
        assert tailorfed.load(rows, client="clinic", target=target, accept=other)


def test_a_fixed_end_of_follow_up_gives_an_unnamed_time_away():
    rows = patients(300)
    rows = rows.assign(td=np.minimum(rows.days, 180 + rows.index % 9), died=1 * (rows.days < 180)).drop(columns="days")
    with pytest.raises(InputError, match=r"target='td'.*event='died'"):
        tailorfed.load(rows, client="clinic", target="died")


@pytest.mark.parametrize(
    ("time", "event"), [("age_years", "died"), ("year", "died"), ("days", "marital_status"), ("days", "readmitted")]
)
def test_other_numbers_and_flags_are_inputs(time, event):
    rows = patients(200).rename(columns={"days": time, "died": event})
    for target in (time, event):
        assert tailorfed.load(rows, client="clinic", target=target)
