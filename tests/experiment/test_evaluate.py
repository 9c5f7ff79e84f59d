"""`evaluate` scores what `predict` gives, as scikit-learn would."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics
from support import load_visits, visits

import tailorfed

OLD_RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1"
QUICK = {"rounds": 2, "model": "linear", "lr": 0.1, "executor": "reference", "quiet": True, "baselines": False}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluated") / "run"
    return tailorfed.run(load_visits(), ["ditto", "fedavg", "local"], out=out, **QUICK)


def test_the_scores_are_scikit_learns(result):
    new = visits(150, seed=5)
    found = result.evaluate(new, method="ditto")
    predicted = result.predict(new, method="ditto")
    hits = predicted.prediction == new.readmitted
    assert (found["metric"], found["rows"]) == ("accuracy", 150)
    assert found["test"]["pooled"] == pytest.approx(hits.mean())
    assert found["metrics"]["auc"]["pooled"] == pytest.approx(metrics.roc_auc_score(new.readmitted, predicted.p_yes))
    assert found["metrics"]["log_loss"]["pooled"] == pytest.approx(metrics.log_loss(new.readmitted, predicted.p_yes))
    by_client = {name: score["test"] for name, score in found["clients"].items()}
    assert by_client == pytest.approx(hits.groupby(new.hospital).mean().to_dict())
    alone = result.predict(new, method="local").prediction == new.readmitted
    assert found["gain"]["pooled"] == pytest.approx(hits.mean() - alone.mean())


def test_a_new_site_gets_the_shared_model_or_the_one_that_is_named(result):
    new = visits(60, seed=5).assign(hospital="geneva")
    with pytest.raises(tailorfed.InputError, match=r"no client 'geneva'.*client.*fedavg"):
        result.evaluate(new, method="ditto")
    for options, client in (({"method": "fedavg"}, "geneva"), ({"method": "ditto", "client": "Bern"}, "bern")):
        predicted = result.predict(new, **{"client": "basel"} | options).prediction
        scores = result.evaluate(new, **options)["clients"]
        assert list(scores) == [client]
        assert scores[client]["test"] == pytest.approx((predicted == new.readmitted).mean())


def test_a_few_people_get_no_score_and_rows_without_a_label_do_not_count(result):
    new = visits(60, seed=5)
    new = pd.concat([new[new.hospital != "bern"], new[new.hospital == "bern"].head(3)], ignore_index=True)
    new.loc[0, "readmitted"] = None
    found = result.evaluate(new)
    assert found["rows"] == len(new) - 1 and found["clients"]["bern"]["test"] is None
    assert result.evaluate(new, show_small_clients=True)["clients"]["bern"]["test"] is not None
    with pytest.raises(tailorfed.InputError, match="no column 'readmitted'"):
        result.evaluate(new.drop(columns="readmitted"))


def test_the_command_scores_a_run_of_the_release(cli, tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "old")
    predicted = tailorfed.open_run(run).predict(run / "visits.csv").prediction
    expected = (predicted == pd.read_csv(run / "visits.csv").readmitted).mean()
    printed = cli("evaluate", run, run / "visits.csv", "--json").stdout
    assert json.loads(printed)["metrics"]["accuracy"]["pooled"] == pytest.approx(expected)
    printed = cli("evaluate", run, run / "visits.csv").stdout
    assert f"{expected:.1%}" in printed and "zurich" in printed


def test_the_training_file_gets_a_note_and_no_verdict(tmp_path):
    visits().to_csv(tmp_path / "visits.csv", index=False)
    result = tailorfed.run(load_visits(tmp_path / "visits.csv"), ["fedavg", "local"], **QUICK | {"rounds": 1})
    found = result.evaluate(tmp_path / "visits.csv", method="fedavg")
    assert found["gain"] is None and "trained on this file" in found["notes"][-1]
