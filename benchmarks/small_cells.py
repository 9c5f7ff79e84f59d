"""What the small-cell rule costs on real tables: test error with today's encoder over that with release 0.1's.

    git worktree add ../release 0aa2da3
    python benchmarks/small_cells.py --release ../release/src [--seeds 3] [--method auto]

Both encoders get the same rows and the same split, and the same models are fitted on their inputs: scikit-learn's
linear model and boosted trees on all clients' rows, or one of tailorfed's methods. The error is the RMSE, or the root
of the Brier score.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import site_tables
from data_files import DATA_DIR
from output import chosen, print_table, say
from sklearn import ensemble, linear_model

import tailorfed
from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.split.choice import split_examples

_PARTS = ("train", "val", "test")
_MOST_ROWS = 20_000  # that a model is fitted or scored on
_FIT_ALL = """
import json, pathlib, sys, tailorfed
found = {}
for path in pathlib.Path(sys.argv[1]).glob("*.parquet"):
    data = tailorfed.load(path, client="client_", target="y_", split_column="split_", task="regression")
    found[path.stem] = data.prepare(0).schema.inputs.model_dump(mode="json")
print(json.dumps(found))
"""


def released_encoders(data: tailorfed.Dataset, splits: list[list[np.ndarray]], release: Path) -> list[TableEncoder]:
    """One for each split. No encoder sees the target, so any will do."""
    table = site_tables.table_of(data)
    with tempfile.TemporaryDirectory() as folder:
        for seed, (train, *_) in enumerate(splits):
            rows = np.sort(train)
            frame = table.features.iloc[rows].assign(client_=table.client[rows], split_="train", y_=np.sin(rows))
            frame.to_parquet(Path(folder) / f"{seed}.parquet", index=False)
        environment = os.environ | {"PYTHONPATH": str(release.resolve())}
        done = subprocess.run(
            [sys.executable, "-c", _FIT_ALL, folder], env=environment, capture_output=True, check=True
        )
    found = json.loads(done.stdout)
    return [TableEncoder.model_validate(found[str(seed)]) for seed in range(len(splits))]


def errors(data: tailorfed.Dataset, encoder: TableEncoder, parts: list[np.ndarray], method: str | None) -> list[float]:
    table = site_tables.table_of(data)
    x = encoder.encode(table.features)
    x = x[:, [name not in table.seasons_only for name in encoder.feature_names]]  # a trend is the split's matter
    y, regresses = table.target, table.task == "regression"
    if method:
        rows = np.concatenate(parts)
        split = np.repeat(_PARTS, [len(part) for part in parts])
        arrays = tailorfed.load(
            {"x": x[rows], "y": y[rows], "client": table.client[rows].astype(str), "split": split}, task=table.task
        )
        result = tailorfed.run(arrays, method, metric="rmse" if regresses else "brier", baselines=False, quiet=True)
        score = result.results["methods"][method]["test"]["pooled"]
        return [score if regresses else score**0.5]

    x = np.hstack([x, pd.get_dummies(table.client).to_numpy(np.float32)])
    train, _, test = (np.random.default_rng(0).permutation(part)[:_MOST_ROWS] for part in parts)
    trees = ensemble.HistGradientBoostingRegressor if regresses else ensemble.HistGradientBoostingClassifier
    linear = linear_model.Ridge() if regresses else linear_model.LogisticRegression(max_iter=1000)
    found = []
    for model in (linear, trees(max_iter=50, max_leaf_nodes=16, early_stopping=False, random_state=0)):
        model.fit(x[train], y[train])
        if regresses:
            misses = model.predict(x[test])[:, None] - y[test, None]
        else:
            classes = np.eye(len(table.classes))
            misses = model.predict_proba(x[test]) @ classes[model.classes_] - classes[y[test]]
        found.append(float(np.sqrt(np.square(misses).sum(axis=1).mean())))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", type=Path, required=True, help="the src folder of the release")
    parser.add_argument("--data-dir", type=Path, default=DATA_DIR)
    parser.add_argument("--only")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", help="one of tailorfed's, in place of scikit-learn's models")
    asked = parser.parse_args()
    rows, ratios = [], []
    for name in chosen(asked.only, site_tables.NAMES):
        data = site_tables.load(name, asked.data_dir)
        seeds = range(1 if data._examples.time is not None else asked.seeds)  # time order has one split
        drawn = [split_examples(data._examples, data._owners, data.options, seed) for seed in seeds]
        splits = [[rows for rows, _ in one.parts] for one in drawn]
        old = released_encoders(data, splits, asked.release)
        new = [data.prepare(seed).schema.inputs for seed in seeds]
        before, after = (
            np.mean(
                [errors(data, encoder, parts, asked.method) for encoder, parts in zip(own, splits, strict=True)], axis=0
            )
            for own in (old, new)
        )
        ratios.append(after / before)
        rows.append([name, f"{old[0].width} to {new[0].width}", *(f"{ratio - 1:+.2%}" for ratio in ratios[-1])])
        say(" ".join(rows[-1]))
    rows.append(["worst", "", *(f"{ratio - 1:+.2%}" for ratio in np.max(ratios, axis=0))])
    print_table(["Table", "Inputs", *([asked.method] if asked.method else ["Linear", "Trees"])], rows)


if __name__ == "__main__":
    main()
