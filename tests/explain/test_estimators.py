"""The scikit-learn estimators."""

import gc
import pickle

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import visits

from tailorfed import FederatedClassifier, FederatedRegressor, InputError

QUICK = {"model": "linear", "rounds": 4, "batch_size": 32, "lr": 0.3, "options": {"executor": "reference"}}
FOLDS = KFold(2, shuffle=True, random_state=0)


def opposites():
    """Two clients with opposite slopes, so that a model which ignores the client explains nothing."""
    x = np.random.default_rng(0).normal(size=(300, 2))
    clients = np.resize([7, 8], 300)
    return 100 + 20 * x, 5 + x[:, 0] * np.where(clients == 7, 1, -1), clients


@pytest.mark.long
@pytest.mark.parametrize("kind", [FederatedClassifier, FederatedRegressor])
def test_scikit_learns_own_checks(kind):
    check_estimator(kind("fedavg", model="linear", rounds=3, batch_size=32, options={"executor": "reference"}))


@pytest.mark.long
def test_clients_are_routed_through_pipelines_and_cross_validation():
    x, y, clients = opposites()
    pipeline = make_pipeline(StandardScaler(), FederatedRegressor("local", **QUICK))
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(pipeline, x, y, params={"clients": clients}, cv=FOLDS).min() > 0.95
        search = GridSearchCV(pipeline, {"federatedregressor__method": ["fedavg", "local"]}, cv=FOLDS)
        assert search.fit(x, y, clients=clients).best_params_ == {"federatedregressor__method": "local"}
        np.testing.assert_allclose(search.best_estimator_.predict(x, clients=clients), y, atol=0.3)


@pytest.mark.long
def test_a_client_column_serves_scorers_that_pass_nothing_on():
    table = visits(400)
    estimator = FederatedClassifier("local", client="hospital", **QUICK)
    scores = cross_val_score(estimator, table.drop(columns="readmitted"), table.readmitted, scoring="roc_auc", cv=FOLDS)
    assert scores.min() > 0.9


def test_rows_of_unknown_clients_get_the_mean_and_a_warning():
    x, y, clients = opposites()
    estimator = FederatedRegressor("local", **QUICK).fit(x, y, clients=clients)
    mean = (estimator.predict(x, clients=7) + estimator.predict(x, clients=8.0)) / 2
    with pytest.warns(UserWarning, match="name no clients"):
        np.testing.assert_allclose(estimator.predict(x), mean, atol=1e-4)
    with pytest.warns(UserWarning, match="No model was trained for '9'"):
        mixed = estimator.predict(x[:2], clients=[7, 9])
    np.testing.assert_allclose(mixed, [estimator.predict(x, clients=7)[0], mean[1]], atol=1e-4)
    with pytest.raises(InputError, match="`clients` has the shape"):
        estimator.predict(x, clients=[7, 8])
    with pytest.raises(InputError, match="no value for the row at position 1"):
        estimator.predict(x[:2], clients=[7, None])


def test_a_pickle_outlives_the_folder_and_keeps_rare_and_odd_classes():
    table = visits()
    labels = table.pop("readmitted").replace({"no": "NA"})
    labels[:2] = "twice"
    estimator = FederatedClassifier("local", client=0, **QUICK).fit(table, labels)
    expected = estimator.predict_proba(table)
    assert estimator.classes_.tolist() == ["NA", "twice", "yes"] and estimator.score(table, labels) > 0.8
    np.testing.assert_allclose(expected.sum(axis=1), 1, atol=1e-6)
    stored, folder = pickle.dumps(estimator), estimator.result_.path
    del estimator
    gc.collect()
    assert not folder.exists()
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(table), expected)
