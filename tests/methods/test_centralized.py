from dataclasses import replace

import numpy as np
import pytest
from evaluate.as_json import verdict
from methods.oracles import assert_near, assert_same, batches, fit, labelled, loaded, scored
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from support import load_visits, visits

import tailorfed
from tailorfed.check.simulation import Scenario, simulate
from tailorfed.core.steps.training import Training
from tailorfed.errors import InputError
from tailorfed.methods import Centralized

SETTINGS = {"c": 2, "k": 3, "trees": 4}
REFERENCES = {
    "svm": [make_pipeline(StandardScaler(), kind(C=2)) for kind in (SVC, SVR)],
    "knn": [make_pipeline(StandardScaler(), kind(3)) for kind in (KNeighborsClassifier, KNeighborsRegressor)],
    "forest": [kind(4, random_state=0) for kind in (RandomForestClassifier, RandomForestRegressor)],
}


def union(scenario):
    return tuple(map(np.concatenate, zip(*scenario.clients.values(), strict=True)))


def test_the_network_is_a_plain_loop_over_all_rows_whoever_is_sampled():
    scenario = labelled()
    steps = [step for round in (1, 2, 3) for step in batches(scenario, "a", round, union(scenario))]
    expected = fit(loaded(scenario.models[0]), steps, scenario.training)
    assert_same(scored(Centralized(), scenario), dict.fromkeys("abc", expected))


class HeldOut(Scenario):
    def federation(self):
        federation = super().federation()
        return replace(federation, test=replace(federation.test, x=new_rows(federation.test.x)))


def new_rows(x):
    return (0.9 * x[::-1] + 0.1 * x).astype(np.float32)


@pytest.mark.parametrize("learner", REFERENCES)
@pytest.mark.parametrize("held", [(0, 1, 2, 3), (0, 1, 3), (1, 2), ()], ids=["4", "3 of 4", "2 of 4", "regression"])
def test_its_outputs_are_those_of_scikit_learn(learner, held):
    random = np.random.default_rng(0)
    x = (random.normal(size=(60, 4)) * [1, 5, 0.2, 1] + 3).astype(np.float32)
    y = np.array(held)[(x[:, 0] + x[:, 1] / 3).astype(int) % len(held)] if held else np.sin(x[:, 0]) + x[:, 2]
    scenario = HeldOut({"a": (x[:25], y[:25]), "b": (x[25:], y[25:])}, 4 if held else 1, ["linear"], Training(0.1, 4))
    with simulate(Centralized(learner=learner, **SETTINGS), scenario) as sim:
        sim.train(None)
        outputs = sim.outcome().test_outputs
    reference, x = REFERENCES[learner][not held].fit(x, y), new_rows(x)
    if not held:
        assert_near(outputs[:, 0], reference.predict(x), 2e-3)
    elif learner != "svm":
        assert_near(softmax(outputs, axis=1), reference.predict_proba(x) @ np.eye(4)[list(held)], 1e-3)
    elif len(held) > 2:
        assert_near(outputs[:, held], reference.decision_function(x), 1e-3)
        assert set(outputs.argmax(axis=1)) <= set(held)
    else:
        assert outputs.argmax(axis=1).tolist() == reference.predict(x).tolist()


def test_neighbours_that_tie_share_the_last_place():
    x, y = np.array([[0], [1], [1], [-1], [5]], np.float32), np.array([6, 1, 2, 9, 50], np.float32)
    with simulate(Centralized(learner="knn", k=2), Scenario({"a": (x, y)}, 1, ["linear"], Training(0.1, 4))) as sim:
        sim.train(None)
        assert_near(sim.outcome().test_outputs[0], [(6 + (1 + 2 + 9) / 3) / 2], 1e-5)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """After one tiny step, the federated method is far behind."""
    methods = ["fedavg", Centralized(learner="svm", most_rows=90), Centralized(learner="forest", trees=5)]
    options = {"rounds": 2, "lr": 1e-9, "baselines": False, "executor": "reference", "quiet": True}
    return tailorfed.run(load_visits(visits(300)), methods, out=tmp_path_factory.mktemp("pooled") / "run", **options)


def test_it_is_marked_as_a_reference_and_never_chosen(compared):
    methods = compared.results["methods"]
    _, svm, forest = methods
    assert methods[forest]["val"]["pooled"] > methods["fedavg"]["val"]["pooled"]
    assert compared.best_method == compared.results["ranking"][0] == "fedavg"
    assert [own.get("needs_pooled") for own in methods.values()] == [None, True, True]
    assert (compared.path / "report.html").read_text().count("needs pooled data") >= 2
    assert "With all rows in one place" in verdict(compared.results)
    assert any("fitted on 90 of the" in note for note in methods[svm]["notes"])


def test_a_model_that_holds_rows_is_exported_only_where_single_rows_may_be_described(compared, tmp_path):
    for label in list(compared.results["methods"])[1:]:
        with pytest.raises(InputError, match="`min_cell=1`"):
            compared.export(compared.clients[0], tmp_path / "refused", format="torch", method=label)
    assert not any(tmp_path.iterdir())
    data = load_visits(visits(60), min_cell=1)
    allowed = tailorfed.run(data, [Centralized(learner="knn")], out=tmp_path / "run", baselines=False, quiet=True)
    folder = allowed.export(allowed.clients[0], tmp_path / "export", format="torch")
    assert "HOLDS TRAINING ROWS" in " ".join((folder / "README.txt").read_text().split())


def test_a_stored_forest_predicts_as_scikit_learn_does(compared):
    train, rows = load_visits(visits(300)).prepare(0).train, visits(20, seed=3)
    reference = RandomForestClassifier(5, random_state=0).fit(train.x, train.y)
    predicted = tailorfed.open_run(compared.path).predict(rows, method=list(compared.results["methods"])[2])
    assert_near(predicted[["p_no", "p_yes"]], reference.predict_proba(compared.encode(rows)), 1e-3)
