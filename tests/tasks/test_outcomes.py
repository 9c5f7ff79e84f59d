"""Counts, amounts, weights and several outcomes, against statsmodels and scikit-learn."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from made_up_outcomes import KINDS, only_for, outcomes
from sklearn import metrics

import tailorfed
from tailorfed import InputError
from tailorfed.data.labelled_rows import read_labelled_rows
from tailorfed.evaluate.metrics import pooled
from tailorfed.evaluate.people import Sample
from tailorfed.evaluate.statistics.comparison import compare
from tailorfed.evaluate.tallies import capped_tally, check_tally, tally, tally_scores, tally_sensitivity
from tailorfed.methods.catalogue import built_in
from tailorfed.tasks import find_task

TABLE = outcomes(300, ["bern"])
TRAIN = TABLE[TABLE.part == "train"]
TEST = TABLE[TABLE.part == "test"]


def load(table, **options):
    return tailorfed.load(only_for(table, options, "part"), client="clinic", split_column="part", **options)


def fitted(lr=0.25, rounds=8, **options):
    """With one client and full batches, FedAvg is gradient descent. Returns the result and its scores."""
    training = {"lr": lr, "rounds": rounds, "epochs": 20, "batch_size": 300, "baselines": False}
    result = tailorfed.run(
        load(TABLE, **options), "fedavg", model="linear", quiet=True, executor="reference", **training
    )
    return result, {name: score["pooled"] for name, score in result.results["methods"]["fedavg"]["metrics"].items()}


def design(rows):
    return np.column_stack([np.ones(len(rows)), rows.age, rows.dose, rows.ward == "east"])


def glm(target, family, rows=TRAIN, **options):
    return sm.GLM(target, design(rows), family=family, **options).fit()


def test_counts_with_an_exposure_are_a_poisson_model_with_an_offset():
    result, scores = fitted(**KINDS["count"])
    oracle = glm(TRAIN.calls, sm.families.Poisson(), exposure=TRAIN.years)
    predicted = result.predict(TEST).prediction.to_numpy()
    assert predicted == pytest.approx(oracle.predict(design(TEST), exposure=TEST.years), rel=2e-3)
    assert result.results["metric"] == "deviance" and result.results["data"]["task"] == "count"
    assert scores["deviance"] == pytest.approx(metrics.mean_poisson_deviance(TEST.calls, predicted), rel=1e-5)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(TEST.calls, predicted), rel=1e-5)
    naive = metrics.mean_poisson_deviance(TEST.calls, TEST.years * TRAIN.calls.sum() / TRAIN.years.sum())
    assert result.results["naive"]["test"]["pooled"] == pytest.approx(naive, rel=1e-5)

    one = result.predict(TEST.iloc[0].to_dict(), keep="years")
    assert [*one.prediction, *one.years] == pytest.approx([predicted[0], TEST.years.iloc[0]], rel=1e-5)
    for_a_year = result.predict(TEST.drop(columns="years")).prediction
    assert (for_a_year * TEST.years).to_numpy() == pytest.approx(predicted)
    assert result.predict(TEST.assign(years=[None, *TEST.years[1:]])).prediction.isna().sum() == 1


@pytest.mark.long
@pytest.mark.parametrize(("task", "target", "power"), [("gamma", "bill", 2), ("amount", "cost", 1.5)])
def test_amounts_are_tweedie_models(task, target, power):
    result, scores = fitted(target=target, task=task)
    oracle = glm(TRAIN[target], sm.families.Tweedie(sm.families.links.Log(), power))
    predicted = result.predict(TEST).prediction.to_numpy()
    assert predicted == pytest.approx(oracle.predict(design(TEST)), rel=2e-3)
    wanted = metrics.mean_tweedie_deviance(TEST[target], predicted, power=power)
    assert scores["deviance"] == pytest.approx(wanted, rel=1e-5)


def test_weighted_classes_are_a_weighted_logistic_model_with_weighted_scores():
    result, scores = fitted(lr=0.8, target="died", weight="w", class_weight={"yes": 3})
    weights = TABLE.w * np.where(TABLE.died == "yes", 3, 1)
    oracle = glm(TRAIN.died == "yes", sm.families.Binomial(), var_weights=weights[TRAIN.index])
    predicted = result.predict(TEST)
    assert list(predicted) == ["client", "prediction", "p_no", "p_yes"]
    assert predicted.p_yes.to_numpy() == pytest.approx(oracle.predict(design(TEST)), abs=2e-3)
    truth = TEST.died == "yes"
    called = predicted.prediction == "yes"
    for name, metric, given in (
        ("accuracy", metrics.accuracy_score, called),
        ("balanced_accuracy", metrics.balanced_accuracy_score, called),
        ("f1", metrics.f1_score, called),
        ("auc", metrics.roc_auc_score, predicted.p_yes),
        ("average_precision", metrics.average_precision_score, predicted.p_yes),
        ("log_loss", metrics.log_loss, predicted.p_yes),
        ("brier", metrics.brier_score_loss, predicted.p_yes),
    ):
        assert scores[name] == pytest.approx(metric(truth, given, sample_weight=weights[TEST.index]), rel=1e-5), name


@pytest.mark.long
def test_a_weighted_regression_of_an_amount_is_least_squares_that_stops_at_zero():
    result, scores = fitted(lr=0.1, rounds=12, **KINDS["weighted numbers"])
    rows = pd.concat([TEST, TEST.assign(age=30, dose=7)])
    line = sm.WLS(TRAIN.cost, design(TRAIN), TRAIN.w).fit().predict(design(rows))
    predicted = result.predict(rows).prediction.to_numpy()
    assert line.min() < 0 and predicted == pytest.approx(line.clip(0), abs=1)
    wanted = metrics.root_mean_squared_error(TEST.cost, predicted[: len(TEST)], sample_weight=TEST.w)
    assert scores["rmse"] == pytest.approx(wanted, rel=1e-5)


def test_each_of_several_outcomes_is_fitted_and_scored_on_the_rows_that_have_it():
    result, scores = fitted(lr=0.25, rounds=14, **KINDS["several"])
    predicted = result.predict(TEST, keep="age")
    assert list(predicted) == [
        *("client", "prediction_died", "p_died_no", "p_died_yes", "prediction_grade"),
        *("p_grade_1", "p_grade_2", "p_grade_3", "prediction_score", "age"),
    ]
    assert set(predicted.prediction_grade) == {1, 2, 3} and predicted.age.equals(TEST.age)
    oracle = glm(TRAIN.died == "yes", sm.families.Binomial())
    assert predicted.p_died_yes.to_numpy() == pytest.approx(oracle.predict(design(TEST)), abs=0.01)
    known = TRAIN.dropna(subset="score")
    line = glm(known.score, sm.families.Gaussian(), known).predict(design(TEST))
    assert predicted.prediction_score.to_numpy() == pytest.approx(line, abs=0.01)

    scored = TEST.score.notna()
    wanted = metrics.root_mean_squared_error(TEST.score[scored], predicted.prediction_score[scored])
    assert scores["rmse_score"] == pytest.approx(wanted, rel=1e-5)
    graded = TEST.grade.notna()
    of_grade = metrics.roc_auc_score(
        TEST.grade[graded].astype(int), predicted.filter(like="p_grade")[graded], multi_class="ovr"
    )
    of_death = metrics.roc_auc_score(TEST.died, predicted.p_died_yes)
    assert [scores["auc_died"], scores["auc_grade"]] == pytest.approx([of_death, of_grade])
    assert scores["auc"] == pytest.approx((of_death + of_grade) / 2)


@pytest.mark.parametrize("kind", KINDS)
def test_sums_give_each_score_and_new_rows_get_the_same_targets(kind):
    table = outcomes(60)
    federation = load(table, **KINDS[kind]).prepare()
    schema = federation.schema
    y = federation.test.y
    assert [column.name for column in schema.inputs.columns] == ["age", "dose", "ward"]
    assert find_task(json.loads(json.dumps(schema.task))) == schema.task
    stored = type(schema).model_validate_json(schema.model_dump_json())
    assert np.array_equal(read_labelled_rows(table[table.part == "test"], schema, None).y, y)

    outputs = np.random.default_rng(0).normal(size=(len(y), schema.outputs))
    groups = np.zeros(len(y), int)
    for metric in schema.task.metrics:
        exact = pooled(metric.name, outputs, y, stored)
        whole = tally(metric.name, outputs, y, schema)
        check_tally(metric.name, whole, schema)
        assert tally_scores(metric.name, whole, schema)[0] == pytest.approx(exact)
        mean = np.average(metric.contributions(outputs, y, groups, 1), weights=metric.row_weights(y))
        assert mean ** (0.5 if getattr(metric, "is_root", False) else 1) == pytest.approx(
            metric.score(outputs, y), rel=0.01
        )
        one_row = capped_tally(metric.name, 50 * outputs[:1], y[:1], schema)
        assert np.linalg.norm(one_row) <= tally_sensitivity(metric.name, schema) * (1 + 1e-9)


def test_outcomes_that_a_client_cannot_score_do_not_narrow_its_interval():
    random = np.random.default_rng(0)
    ours, theirs = random.normal(size=(2, 20, 6))
    died = np.arange(20) < 3
    y = np.column_stack([died, np.ones(20), np.zeros(20), np.ones(20), np.zeros(20), np.zeros(20)])
    several = find_task("several outcomes (classification 2, classification 2, classification 2)")
    intervals = [
        compare(
            task.metric("auc"), ours[:, :width], theirs[:, :width], Sample(its_y, 0 * died, 1, np.arange(20))
        ).gains()
        for task, width, its_y in ((several, 6, y), (find_task("classification"), 2, 1 * died))
    ]
    assert [*intervals[0].low, *intervals[0].high] == pytest.approx([*intervals[1].low, *intervals[1].high])


def changed(**cells):
    table = outcomes(30).astype(dict.fromkeys(cells, object))
    for name, value in cells.items():
        table.loc[4, name] = value
    return table


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (changed(calls=-1), {"target": "calls", "task": "count"}, "negative values, such as -1"),
        (changed(years=0), KINDS["count"], "exposure 'years' is 0, but an exposure must be above 0"),
        (changed(years=-2), KINDS["count"], "missing='years=-2'"),
        (changed(w=-1), {"target": "died", "weight": "w"}, "a weight cannot be negative"),
        (changed().assign(w=0), {"target": "died", "weight": "w"}, "is 0 in every row"),
        (changed().assign(w="heavy"), {"target": "died", "weight": "w"}, "holds words"),
        (changed(), {"target": "cost", "task": "gamma"}, "is 0 in some rows.*amount"),
        (
            changed(),
            {"target": "died", "task": "classification", "exposure": "years"},
            "does not apply to classification.*count",
        ),
        (changed(), {"target": "calls", "exposure": "calls"}, "both `target` and `exposure`"),
        (changed(), {"target": ["died", "died"]}, "given twice"),
        (changed(), {"target": "died", "class_weight": "maybe=2"}, "names 'maybe', but the classes are"),
        (changed(), {"target": "died", "class_weight": "yes=-2"}, "weights above 0"),
        (changed(), {"target": "cost", "class_weight": "balanced"}, "needs classes"),
        (changed().assign(score=None), {"target": ["died", "score"]}, "'score'.*nothing that may be learned"),
    ],
)
def test_bad_input_is_explained(table, options, message):
    with pytest.raises(InputError, match=message):
        load(table, **options).prepare()


def test_an_input_that_gives_any_of_the_outcomes_away_stops_the_run():
    with pytest.raises(InputError, match="'dose' gives the target 'score' away"):
        load(TABLE.assign(dose=2 * TABLE.score), **KINDS["several"])


def test_rows_of_weight_zero_play_no_part():
    spoiled = pd.concat([TABLE, TABLE.assign(died="perhaps", w=0)])
    assert load(spoiled, **KINDS["weights"]).fingerprint == load(TABLE, **KINDS["weights"]).fingerprint


def test_arrays_bring_their_exposures_and_weights():
    arrays = {"x": design(TABLE)[:, 1:], "y": TABLE.calls, "client": TABLE.clinic, "split": TABLE.part}
    from_arrays = tailorfed.load(arrays | {"t": TABLE.years, "w": TABLE.w}, exposure="t", weight="w").prepare()
    from_table = load(TABLE, **KINDS["count"], weight="w").prepare()
    assert np.array_equal(from_arrays.train.y, from_table.train.y)


@pytest.mark.long
@pytest.mark.parametrize("options", [{"target": "calls", "task": "count"}, {"target": "cost"}])
def test_a_stream_of_counts_or_costs_is_learned(options):
    table = only_for(outcomes(330), options).assign(day=np.tile(np.arange(330), 3))
    result = tailorfed.stream(table, "fedavg", client="clinic", time="day", model="linear", quiet=True, **options)
    scores = {name: method["test"]["pooled"] for name, method in result.results["methods"].items()}
    assert scores["fedavg"] < scores["last-value"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["weights", "several with weights"])
def test_every_method_learns_it_or_says_why_not(kind):
    data = tailorfed.load(only_for(outcomes(40), KINDS[kind]), client="clinic", **KINDS[kind])
    task = data.prepare().schema.task
    able = [name for name, method in built_in().items() if task in method.tasks and name != "auto"]
    for name in built_in().keys() - {*able, "auto"}:
        with pytest.raises(InputError, match=f"covers only .*, so {name} cannot do"):
            tailorfed.run(data, name, quiet=True)
    able = [name for name in able if name not in ("fedbn", "fedhealth", "fedsa-lora")]  # they need other models
    result = tailorfed.run(data, able, model="mlp:4", rounds=1, executor="reference", baselines=False, quiet=True)
    assert {name: entry.get("error") for name, entry in result.results["methods"].items()} == dict.fromkeys(able)


@pytest.mark.long
@pytest.mark.parametrize(("kind", "format"), [("count", "torch"), ("several with weights", "onnx")])
def test_the_default_learns_it_and_its_export_predicts_as_predict_does(cli, kind, format):
    options = KINDS[kind]
    table = only_for(outcomes(), options).assign(record=[f"{number:04}" for number in range(360)])
    table.to_csv("rows.csv", index=False)
    flags = [word for name, value in options.items() for one in np.atleast_1d(value) for word in (f"--{name}", one)]
    done = cli("run", "rows.csv", "--client", "clinic", *flags, "--drop", "record", "--rounds", 10, "--out", "run")
    assert done.returncode == 0, done.stderr
    results = json.loads(Path("run/results.json").read_text())
    for method in ("auto", "local"):
        assert results["methods"][method]["test"]["pooled"] < 0.95 * results["naive"]["test"]["pooled"]

    def read(text):
        return pd.read_csv(io.StringIO(text), dtype={"record": str})

    predicted = read(
        cli("predict", "run", "rows.csv", "--client", "bern", "--method", "auto", "--keep", "record").stdout
    )
    assert predicted.record.equals(table.record) and predicted.filter(regex="^prediction(_cost)?$").min(axis=None) >= 0
    assert (
        cli("export", "run", "--client", "bern", "--method", "auto", "--format", format, "--out", "model").returncode
        == 0
    )
    script = subprocess.run(
        [sys.executable, "model/predict.py", "rows.csv"], check=True, capture_output=True, text=True
    )
    pd.testing.assert_frame_equal(read(script.stdout), predicted.drop(columns="record"), rtol=1e-3, atol=1e-3)
