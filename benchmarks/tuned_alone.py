"""What a careful analyst at one client would do with scikit-learn: cross-validate several models, and keep the best."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn import calibration, clone, dummy, ensemble, linear_model, model_selection, pipeline, preprocessing, svm

from tailorfed.data.federation import Federation

_FOLDS = 4


def _scaled(model: Any) -> Any:
    return pipeline.make_pipeline(preprocessing.StandardScaler(), model)


def _candidates(regresses: bool, seed: int) -> list[Any]:
    if regresses:
        return [
            dummy.DummyRegressor(),
            *(_scaled(linear_model.Ridge(alpha)) for alpha in (300, 30, 3, 0.1)),
            *(_scaled(svm.SVR(C=c)) for c in (0.3, 1, 10)),
            *(ensemble.RandomForestRegressor(min_samples_leaf=leaf, max_features=share, random_state=seed)
              for leaf, share in ((1, 0.5), (5, 0.3))),
            ensemble.HistGradientBoostingRegressor(random_state=seed),
        ]  # fmt: skip
    parts = model_selection.KFold(3, shuffle=True, random_state=seed)
    return [
        dummy.DummyClassifier(),
        *(_scaled(linear_model.LogisticRegression(C=c, max_iter=300)) for c in (0.01, 0.1, 1, 10)),
        *(_scaled(calibration.CalibratedClassifierCV(svm.SVC(C=c), cv=parts, ensemble=False)) for c in (1, 10)),
        *(ensemble.RandomForestClassifier(min_samples_leaf=leaf, random_state=seed) for leaf in (1, 5)),
        ensemble.HistGradientBoostingClassifier(max_iter=50, random_state=seed),
    ]


def _predict(model: Any, x: np.ndarray, y: np.ndarray, asked: np.ndarray, classes: int) -> np.ndarray:
    """A model that cannot be fitted on these rows, as on a single class, gives the naive answer."""
    if not classes:
        mean, scale = y.mean(), y.std() or 1
        return mean + scale * clone(model).fit(x, (y - mean) / scale).predict(asked)[:, None]
    try:
        model = clone(model if np.ptp(y) else dummy.DummyClassifier()).fit(x, y)
    except (ValueError, RuntimeError):
        model = dummy.DummyClassifier().fit(x, y)
    return model.predict_proba(asked) @ np.eye(classes)[model.classes_]


def best_alone(x: np.ndarray, y: np.ndarray, people: np.ndarray, asked: np.ndarray, classes: int, seed: int) -> Any:
    """Probabilities or the target for the rows `asked`. Rows of one person stay in one fold."""
    candidates, truth = _candidates(not classes, seed), np.eye(classes)[y] if classes else y[:, None]
    person = np.unique(people, return_inverse=True)[1]
    fold = (np.random.default_rng(seed).permutation(person.max() + 1) % _FOLDS)[person]
    parts = [fold == number for number in np.unique(fold)] if fold.any() else []

    def loss(model: Any) -> float:
        return sum(
            np.square(_predict(model, x[~part], y[~part], x[part], classes) - truth[part]).sum() for part in parts
        )

    with warnings.catch_warnings(action="ignore"):
        return _predict(min(candidates, key=loss), x, y, asked, classes)


def tuned_alone(federation: Federation, clients: np.ndarray, seed: int) -> np.ndarray:
    """For the test rows of these clients, from each one's own training and validation rows."""
    train, val, test, schema = federation.train, federation.val, federation.test, federation.schema
    x, y, owners = (np.concatenate([getattr(train, part), getattr(val, part)]) for part in ("x", "y", "owners"))
    people = np.arange(len(y)) if train.people is None else np.concatenate([train.people, val.people])
    x, asked = x.reshape(len(x), -1), test.x.reshape(len(test), -1)
    found = []
    for client in clients:
        own = owners == client
        found.append(best_alone(x[own], y[own], people[own], asked[test.of(client)], len(schema.classes), seed))
    return np.concatenate(found)
