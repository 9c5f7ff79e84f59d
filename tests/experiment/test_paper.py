"""Saved figures, prediction intervals and leaving clients out, in whole runs."""

import csv
import io
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import load_visits, visits

import tailorfed

QUICK = {"rounds": 2, "model": "linear", "lr": 0.1, "executor": "reference", "quiet": True, "baselines": False}
HOSTILE = {"basel": "=cmd|' /C calc'!A0", "bern": "</svg><script>x</script>", "zurich": "007\x1b"}


def stays(rows, seed):
    table = visits(rows, seed).drop(columns="readmitted")
    noise = np.random.default_rng(seed).normal(size=rows) * np.where(table.hospital == "bern", 9, 3)
    return table.assign(days=table.age / 2 + noise)


@pytest.fixture(scope="module")
def regression():
    data = tailorfed.load(stays(1500, 0), client="hospital", target="days")
    return tailorfed.run(data, "fedavg", **QUICK | {"batch_size": 64})


def test_each_clients_interval_covers_nine_in_ten_new_rows(regression):
    new = stays(6000, 1)
    predicted = regression.predict(new)
    is_covered = (predicted.lower_90 <= new.days) & (new.days <= predicted.upper_90)
    assert is_covered.groupby(new.hospital).mean().between(0.82, 0.97).all()
    widths = (predicted.upper_90 - predicted.lower_90).groupby(new.hospital).mean()
    assert widths["bern"] > 2 * widths["basel"]
    assert regression.evaluate(new)["interval_coverage"] == pytest.approx(is_covered.mean(), abs=1e-3)


@pytest.mark.long
def test_an_export_gives_the_same_interval(regression, tmp_path):
    new = stays(5, 1)
    new.to_csv(tmp_path / "new.csv", index=False)
    script = regression.export("bern", tmp_path / "model") / "predict.py"
    printed = subprocess.run([sys.executable, script, tmp_path / "new.csv"], capture_output=True, text=True, check=True)
    exported, ours = pd.read_csv(io.StringIO(printed.stdout)), regression.predict(new, client="bern")
    pd.testing.assert_frame_equal(exported, ours, check_dtype=False, atol=1e-3)


def test_saved_figures_keep_names_as_text(tmp_path):
    table = visits(450).replace(HOSTILE).rename(columns={"ward": "@SUM(A1)"})
    result = tailorfed.run(load_visits(table), "fedavg", leave_one_out=True, **QUICK | {"batch_size": 64})
    files = {path.name: path for path in result.save_figures(tmp_path / "paper")}
    figures = ["calibration", "roc", "precision-recall", "decision-curve", "sites", "subgroups", "leave-one-out"]
    tables = [*figures, "characteristics", "performance", "thresholds"]
    assert set(files) == {*(f"{name}.svg" for name in figures), *(f"{name}.csv" for name in tables)}
    texts = {text for name in figures for text in ElementTree.parse(files[f"{name}.svg"]).getroot().itertext()}
    assert {HOSTILE["basel"], HOSTILE["bern"], r"007\x1b", "@SUM(A1): lung"} <= texts
    lines = [line for name in tables for line in csv.reader(files[f"{name}.csv"].open(encoding="utf-8-sig"))]
    cells = {cell for line in lines for cell in line}
    assert f"'{HOSTILE['basel']}" in cells and not [cell for cell in cells if cell.startswith(("=", "@"))]
    assert "<script>x" not in (result.path / "report.html").read_text(encoding="utf-8")


@pytest.mark.long
def test_a_client_that_is_left_out_gets_the_others_model(tmp_path):
    table = visits(240)
    options = QUICK | {"metric": "auc", "batch_size": 64}
    result = tailorfed.run(load_visits(table), ["fedavg", "local"], leave_one_out=True, out=tmp_path / "run", **options)
    others = tailorfed.run(load_visits(table[table.hospital != "bern"]), "fedavg", **options)
    bern = table[table.hospital == "bern"]
    found = result.results["methods"]["fedavg"]["leave_one_out"]
    assert found["clients"]["bern"]["rows"] == len(bern)
    expected = roc_auc_score(bern.readmitted, others.predict(bern, client="basel").p_yes)
    assert found["clients"]["bern"]["test"]["value"] == pytest.approx(expected)
    assert found["summary"]["i_squared"] > 0.5  # age works the other way in bern
    assert "leave_one_out" not in result.results["methods"]["local"]
    again = tailorfed.resume(tmp_path / "run", data=load_visits(table), quiet=True)
    assert again.results["methods"]["fedavg"]["leave_one_out"] == found


@pytest.mark.parametrize(
    ("options", "words"), [({"methods": "local"}, "Training alone has no model"), ({"new_clients": 1}, "Keep one")]
)
def test_leaving_out_is_refused_before_training(options, words):
    with pytest.raises(tailorfed.InputError, match=words):
        tailorfed.run(load_visits(), leave_one_out=True, **QUICK | {"methods": "fedavg"} | options)


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "outcomes", "figure"),
    [
        ({"target": "calls", "task": "count", "exposure": "years"}, ["calls"], "calibration.svg"),
        ({"target": ["readmitted", "days"]}, ["readmitted", "days"], "calibration-2.svg"),
        ({"target": "days", "weight": "years"}, ["days"], "calibration.svg"),
        ({"target": "years", "event": "readmitted"}, ["years", "readmitted"], "risk-groups.svg"),
    ],
    ids=["count", "several", "weighted", "survival"],
)
def test_every_task_is_described_evaluated_and_left_out(options, outcomes, figure, tmp_path):
    rng = np.random.default_rng(0)
    table = visits(450).assign(days=stays(450, 0).days, years=rng.uniform(0.5, 3, 450).round(2))
    table["calls"] = rng.poisson(table.years * table.age / 30)
    used = {*outcomes, *(options.get(role) for role in ("exposure", "weight"))}
    table = table.drop(columns=list({"readmitted", "days", "years", "calls"} - used))
    table["part"] = np.resize(["train", "train", "val", "test"], 450)
    data = tailorfed.load(table, client="hospital", split_column="part", **options)
    result = tailorfed.run(data, "fedavg", leave_one_out=True, **QUICK | {"batch_size": 64})

    method, evidence = result.results["methods"]["fedavg"], result.results["evidence"]
    assert list(evidence["characteristics"]["all"]["columns"]) == [*outcomes, "age", "dose", "ward"]
    assert method["leave_one_out"]["summary"]["new_client"]
    assert ("prediction_intervals" in method) == ("weight" in options)
    again = result.evaluate(table[table.part == "test"], figures=tmp_path)
    assert again["test"]["pooled"] == pytest.approx(method["test"]["pooled"], rel=1e-4)
    ours, theirs = ([score["test"]["value"] for score in of["subgroups"]] for of in (again["evidence"], evidence))
    assert ours and ours == pytest.approx(theirs, rel=1e-4)
    assert (tmp_path / figure).exists()
