"""Compares a run of counts, or of several yes-or-no outcomes, with linear models of all clients' rows in one place.

    python benchmarks/pooled_outcomes.py RUN_FOLDER

The pooled models know each row's client, and train on the run's training and validation rows.
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegressionCV, PoissonRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold

import tailorfed
from tailorfed.data.federation import Federation, Rows
from tailorfed.evaluate.metrics import pooled


def pooled_score(federation: Federation) -> float | None:
    def inputs(rows: Rows) -> np.ndarray:
        return np.hstack([rows.x, np.eye(len(federation.clients))[rows.owners]])

    x = np.vstack([inputs(federation.train), inputs(federation.val)])
    y = np.vstack([federation.train.y, federation.val.y])
    test = federation.test
    folds = KFold(3, shuffle=True, random_state=0)
    if not federation.schema.outcomes:
        search = GridSearchCV(PoissonRegressor(max_iter=300), {"alpha": [1e-4, 1e-3, 1e-2, 1e-1]}, cv=folds)
        search.fit(x, y[:, 0] / y[:, 1], sample_weight=y[:, 1])
        return pooled("deviance", np.log(search.predict(inputs(test)))[:, None], test.y, federation.schema)
    scores = []
    for column in range(0, y.shape[1], 2):  # each outcome is followed by whether the row has it
        known = y[:, column + 1] > 0
        scored = test.y[:, column + 1] > 0
        model = LogisticRegressionCV(Cs=[0.01, 0.03, 0.1, 0.3], cv=folds, scoring="neg_log_loss", max_iter=300)
        model.fit(x[known], y[known, column])
        scores.append(roc_auc_score(test.y[scored, column], model.decision_function(inputs(test))[scored]))
    return float(np.mean(scores))


def main(folder: str) -> None:
    result = tailorfed.open_run(folder)
    settings = result.stored.settings
    data = tailorfed.load(settings.source, **settings.data.model_dump())
    for name, method in result.results["methods"].items():
        print(f"{name:14} {method['test']['pooled']:.3f}")
    print(f"{'pooled linear':14} {pooled_score(data.prepare(settings.training.seed)):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
