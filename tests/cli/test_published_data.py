"""Public tables as they were published, with options only."""

import io

import pandas as pd
import pytest

import tailorfed

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
# The data, its options, the labels to get back, and the score that a pooled linear model about reaches.
CASES = {
    "heart-disease": ("", ["--names", HEART, "--target", "num>0"], {"0", "1"}, 0.76),
    "contraception": (
        "Contraception.csv",
        ["--client", "district", "--target", "use", "--metric", "auc"],
        {"N", "Y"},
        0.62,
    ),
    "gusto": (
        "gusto.csv.xz",
        ["--client", "regl", "--target", "day30", "--drop", "grpl,grps", "--metric", "auc", "--rounds", 5],
        {"0", "1"},
        0.79,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_classification_learns_and_gives_back_the_files_labels(cli, shared_data, name):
    file, options, labels, floor = CASES[name]
    assert cli("run", shared_data / name / file, *options, "--method", "fedavg-ft", "--out", "a").returncode == 0
    assert tailorfed.open_run("a").results["methods"]["fedavg-ft"]["test"]["pooled"] > floor
    predicted = pd.read_csv(io.StringIO(cli("predict", "a", shared_data / name / file).stdout), dtype=str)
    assert set(predicted.prediction) == labels


def test_parkinsons_predicts_in_updrs_points_and_warns_of_the_leak(cli, shared_data):
    file = shared_data / "parkinsons-telemonitoring" / "parkinsons_updrs.data"
    options = ["--client", "subject#", "--target", "total_UPDRS", "--method", "fedper", "--rounds", 10, "--out", "a"]
    warnings = [line for line in cli("run", file, *options).stderr.splitlines() if line.startswith("Warning")]
    assert any("motor_UPDRS" in line for line in warnings)
    predicted, truth = pd.read_csv(io.StringIO(cli("predict", "a", file).stdout)), pd.read_csv(file)
    assert predicted.client.tolist() == truth["subject#"].tolist()
    assert (predicted.prediction - truth.total_UPDRS).abs().mean() < 3


def test_a_hospitals_own_file_goes_through_its_own_model(cli, shared_data):
    cli("run", shared_data / "heart-disease", *CASES["heart-disease"][1], "--rounds", 1, "--no-baselines", "--out", "a")
    predicted = pd.read_csv(io.StringIO(cli("predict", "a", shared_data / "heart-disease/processed.va.data").stdout))
    assert predicted.client.tolist() == ["processed.va"] * 200
