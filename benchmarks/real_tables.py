"""Nine real tables with natural clients, and scikit-learn's models on the same splits."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn import ensemble, linear_model, neural_network
from sklearn.exceptions import ConvergenceWarning

import tailorfed
from tailorfed.data.federation import Federation

_HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
_VOWEL = ["part", "speaker", "sex", *(f"x{number}" for number in range(10)), "vowel"]
_STATION_ROWS = 1500


def _cells(path: Path, x: str, y: str) -> pd.DataFrame:
    stored = loadmat(path)
    xs, ys = stored[x][0], stored[y][0]
    frame = pd.DataFrame(np.concatenate(xs).astype(np.float64)).add_prefix("x")
    return frame.assign(y=np.concatenate(ys)[:, 0], client=np.repeat(np.arange(len(xs)), [len(own) for own in xs]))


def _stations(folder: Path) -> pd.DataFrame:
    frames = [pd.read_csv(path).dropna(subset="PM2.5") for path in sorted(folder.glob("*.csv*"))]
    return pd.concat([own.sample(_STATION_ROWS, random_state=seed) for seed, own in enumerate(frames)])


# From the folder of that name to what `tailorfed.load` takes.
TABLES: dict[str, Callable[[Path], tuple[Any, dict[str, Any]]]] = {
    "heart-disease": lambda at: (at, {"names": _HEART, "target": "num>0", "missing": "chol=0"}),
    "contraception": lambda at: (
        at / "Contraception.csv",
        {"client": "district", "target": "use", "drop": "rownames,woman"},
    ),
    "school": lambda at: (_cells(at / "school.mat", "X", "Y"), {"client": "client", "target": "y"}),
    "vowel": lambda at: (
        at / "vowel-context.data",
        {"names": _VOWEL, "client": "speaker", "target": "vowel", "drop": "part", "task": "classification"},
    ),
    "landmine": lambda at: (_cells(at / "LandmineData.mat", "feature", "label"), {"client": "client", "target": "y"}),
    "gusto": lambda at: (at / "gusto.csv.xz", {"client": "regl", "target": "day30", "drop": "grpl,grps"}),
    "wisdm-v1.1": lambda at: (
        at / "WISDM_ar_v1.1_transformed.arff.xz",
        {"client": "user", "target": "class", "drop": "UNIQUE_ID"},
    ),
    "parkinsons-telemonitoring": lambda at: (
        at / "parkinsons_updrs.data",
        {"client": "subject#", "target": "total_UPDRS", "drop": "motor_UPDRS,test_time"},
    ),
    "beijing-air-quality": lambda at: (_stations(at), {"client": "station", "target": "PM2.5", "drop": "No,PM10"}),
}
_POOLED = {
    "pooled linear": (lambda: linear_model.LogisticRegression(max_iter=1000), linear_model.Ridge),
    "pooled MLP": (neural_network.MLPClassifier, neural_network.MLPRegressor),
    "pooled trees": (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
}


def load(name: str, data_dir: Path) -> tailorfed.Dataset:
    source, options = TABLES[name](data_dir / name)
    return tailorfed.load(source, test_share=0.3, **options)


def error(predicted: np.ndarray, federation: Federation, rows: np.ndarray | slice = slice(None)) -> float:
    """On those test rows: the RMSE in the target's units, or from probabilities the root of the Brier score."""
    y, schema = federation.test.y[rows], federation.schema
    truth = np.eye(schema.outputs)[y] if schema.task == "classification" else y[:, None]
    return float(np.sqrt(np.square(predicted - truth).sum(axis=1).mean())) * schema.target_scale


def baselines(federation: Federation, seed: int) -> dict[str, float]:
    """The pooled models. They get the encoded inputs and the client, and fit on training and validation rows."""
    train, val, test, schema = federation.train, federation.val, federation.test, federation.schema
    x, y, owners = (np.concatenate([getattr(train, part), getattr(val, part)]) for part in ("x", "y", "owners"))
    regresses, one_hot = schema.task == "regression", np.eye(len(federation.clients), dtype=np.float32)

    def predict(model: Any, x: np.ndarray, y: np.ndarray, asked: np.ndarray) -> np.ndarray:
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(x, y)
        if regresses:
            return model.predict(asked)[:, None]
        return model.predict_proba(asked) @ np.eye(schema.outputs)[model.classes_]

    known, asked = np.hstack([x, one_hot[owners]]), np.hstack([test.x, one_hot[test.owners]])
    pooled = {name: predict(kinds[regresses](), known, y, asked) for name, kinds in _POOLED.items()}
    return {name: error(own, federation) for name, own in pooled.items()}
