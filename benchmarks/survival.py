"""The default command on survival tables, against Cox models from lifelines on the same rows."""

from __future__ import annotations

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from data_files import DATA_DIR
from lifelines import CoxPHFitter
from lifelines.exceptions import ConvergenceError
from lifelines.utils import concordance_index
from output import chosen, print_table, say

import tailorfed
from tailorfed.data.federation import Federation
from tailorfed.tasks import survival_targets

_PENALTIES = (0.001, 0.01, 0.1, 1.0)
_ALONE_PENALTY = 0.1
_FOLDS = 3


def small_sites(level_spread: float, sites: int = 200) -> pd.DataFrame:
    """Sites of 5 to about 100 people, with Weibull times whose level and shape differ from site to site."""
    random = np.random.default_rng(0)
    site = np.repeat(np.arange(sites), 5 + random.geometric(1 / 15, sites))
    x = random.normal(size=(len(site), 8))
    risk = x @ [0.6, -0.4, 0.3, 0.2, -0.1, 0, 0, 0] + random.normal(0, level_spread, sites)[site]
    shape = np.exp(random.normal(0, level_spread / 3, sites))[site]
    event_time = 2000 * (random.exponential(size=len(site)) / np.exp(risk)) ** (1 / shape)
    last_seen = random.uniform(100, 1800, len(site))
    frame = pd.DataFrame(x.round(3)).add_prefix("x")
    return frame.assign(site=site, days=np.ceil(np.minimum(event_time, last_seen)), died=1 * (event_time <= last_seen))


def source_of(name: str, data_dir: Path) -> tuple[Any, dict[str, Any]]:
    if name.startswith("tcga-brca"):
        split = {"drop": "fold"} if name.endswith("random") else {"split_column": "fold"}
        return data_dir / "tcga-brca/patients.csv.xz", {"client": "center", "target": "T", "event": "E", **split}
    if name == "stroke-trial":
        return data_dir / "stroke-trial/survival.csv.xz", {"client": "COUNTRY", "target": "TD", "event": "DIED"}
    return small_sites(0.5 if name == "small-sites-unlike" else 0), {
        "client": "site",
        "target": "days",
        "event": "died",
    }


def as_frame(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    inputs = pd.DataFrame(x.astype(np.float64)).add_prefix("x")
    return inputs.assign(time=y[:, survival_targets.TIME], event=y[:, survival_targets.EVENT])


def cox_risks(known: pd.DataFrame, asked: pd.DataFrame, penalty: float) -> np.ndarray:
    """Equal risks where there is too little to fit."""
    known = known.loc[:, known.nunique() > 1]
    if "event" not in known or "time" not in known or known.shape[1] == 2:
        return np.zeros(len(asked))
    try:
        with warnings.catch_warnings(action="ignore"):
            model = CoxPHFitter(penalizer=penalty).fit(known, "time", "event")
    except ConvergenceError:
        return np.zeros(len(asked))
    return model.predict_log_partial_hazard(asked).to_numpy()


def cox_scores(federation: Federation) -> tuple[float, float]:
    """The C-index of a pooled model, whose penalty is cross-validated, and of a model for each client."""
    train, val, test = (as_frame(rows.x, rows.y) for rows in (federation.train, federation.val, federation.test))

    def score(rows: pd.DataFrame, risks: np.ndarray) -> float:
        return concordance_index(rows.time, -risks, rows.event)

    known = pd.concat([train, val], ignore_index=True)
    parts = [known.index % _FOLDS == fold for fold in range(_FOLDS)]

    def held_out_score(penalty: float) -> float:
        return sum(score(known[part], cox_risks(known[~part], known[part], penalty)) for part in parts)

    penalty = max(_PENALTIES, key=held_out_score)
    owners = np.concatenate([federation.train.owners, federation.val.owners])
    alone = np.zeros(len(test))
    for client in np.unique(federation.test.owners):
        is_asked = federation.test.owners == client
        alone[is_asked] = cox_risks(known[owners == client], test[is_asked], _ALONE_PENALTY)
    return score(test, cox_risks(known, test, penalty)), score(test, alone)


def main() -> None:
    names = ["tcga-brca", "tcga-brca-random", "stroke-trial", "small-sites-alike", "small-sites-unlike"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=DATA_DIR)
    parser.add_argument("--only", help=f"some of {','.join(names)}")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    rows = []
    for name in chosen(arguments.only, names):
        source, options = source_of(name, arguments.data_dir)
        data = tailorfed.load(source, **options)
        figures = []
        for seed in range(arguments.seeds):
            started = time.process_time()
            with tempfile.TemporaryDirectory() as folder:
                results = tailorfed.run(data, seed=seed, out=folder, quiet=True).results
            seconds = time.process_time() - started
            methods = [results["methods"][label] for label in (results["best_method"], "auto", "fedavg", "local")]
            c_indices = [method["test"]["pooled"] for method in methods]
            briers = [methods[at]["metrics"]["integrated_brier"]["pooled"] for at in (0, 3)]
            figures.append([*c_indices, *cox_scores(data.prepare(seed)), *briers])
            say(f"{name}, seed {seed}: {results['best_method']}, {np.round(figures[-1], 4)}, {seconds:.0f} CPU seconds")
        rows.append([name, *(f"{mean:.3f}" for mean in np.mean(figures, axis=0))])
    header = [
        "Table",
        "Default",
        "auto",
        "fedavg",
        "local",
        "Pooled Cox",
        "Cox alone",
        "Brier, default",
        "Brier, local",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
