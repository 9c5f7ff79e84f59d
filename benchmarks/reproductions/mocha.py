"""MOCHA (Smith et al., arXiv:1705.10467) on landmine and school, against local and global models, with drop-outs."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.io import loadmat

import tailorfed
from benchmarks.output import chosen, print_table
from benchmarks.reproductions import harness
from benchmarks.reproductions.harness import BEST, SELECTED, Cell, Curve
from tailorfed.methods import Mocha, Record, ServerContext

DROPOUTS = (0.5, 0.9)


@dataclass(frozen=True)
class Case:
    file: str
    arrays: tuple[str, str]
    task: str
    metric: str
    lams: tuple[float, ...]


CASES = {
    "landmine": Case(
        "landmine/LandmineData.mat", ("feature", "label"), "classification", "auc", (1e-4, 1e-3, 1e-2, 0.1)
    ),
    "school": Case("school/school.mat", ("X", "Y"), "regression", "rmse", (1e-4, 1e-3, 1e-2, 0.1)),
}


@dataclass(frozen=True)
class Global(Mocha):
    """One model for all, by the same solver: where every entry of Sig is the same, so is every column of W."""

    def init_server(self, s: ServerContext) -> Record:
        server = super().init_server(s)
        return server.but(sig=torch.full_like(server.sig, 1 / s.problem.clients))


MODELS = {"local": Mocha(relate_every=0), "global": Global(relate_every=0), "mocha": Mocha()}


@cache
def load(name: str, data_dir: Path) -> tailorfed.Dataset:
    """As a table, so that the features are standardized by the training rows."""
    case = CASES[name]
    if not (data_dir / case.file).is_file():
        raise SystemExit(f"{data_dir / case.file} is missing. Say where it is with --data-dir.")
    content = loadmat(data_dir / case.file)
    xs, ys = (content[array][0] for array in case.arrays)
    frame = pd.DataFrame(np.concatenate(xs).astype(np.float64)).add_prefix("x")
    features = list(frame)
    frame = frame.assign(y=np.concatenate(ys)[:, 0], client=np.repeat(np.arange(len(xs)), [len(x) for x in xs]))
    return tailorfed.load(frame, client="client", target="y", task=case.task, numeric=features)


def train(name: str, method: Mocha, given: argparse.Namespace, dropout: float = 0) -> Curve:
    options = harness.run_options(given, metric=CASES[name].metric)
    if dropout:
        profiles = Path(__file__).with_name(f"dropout-{dropout}.toml")
        options |= {"profiles": str(profiles), "quorum": 0.001}  # whatever arrives counts
    cell = Cell(name, partial(load, name, given.data_dir), method, "linear", options)
    return harness.measure(cell, given.cache)[0]


def main() -> None:
    parser = harness.command_line(__doc__, rounds=100, every=5)
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(CASES))
    given, rows = parser.parse_args(), []
    for name in chosen(given.only, list(CASES)):
        data = f"{name}, {CASES[name].metric.upper()}"
        for label, method in MODELS.items():
            curves = {lam: train(name, replace(method, lam=lam), given) for lam in CASES[name].lams}
            lam = harness.chosen_on_validation(curves)
            found = {label: curves[lam]}
            for dropout in DROPOUTS if label == "mocha" else ():
                found[f"mocha, {dropout:.0%} drop out"] = train(name, replace(method, lam=lam), given, dropout)
            rows += [[data, row, f"{lam:g}", *curve.figures(1, 3)] for row, curve in found.items()]
    print_table(["Data and metric", "Model", "lam", SELECTED, BEST], rows)


if __name__ == "__main__":
    main()
