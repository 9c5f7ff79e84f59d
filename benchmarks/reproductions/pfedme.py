"""Table 1 of pFedMe (Dinh et al., arXiv:2006.08848): MNIST and Synthetic, with the paper's settings."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

import tailorfed
from benchmarks.output import chosen, print_table
from benchmarks.reproductions.harness import BEST, SELECTED, Cell, command_line, measure, run_options
from benchmarks.reproductions.images import read_images
from tailorfed.methods import FedAvg, Local, PerFedAvg, PFedMe

ROWS = ("local", "fedavg", "per-fedavg", "pfedme, global model", "pfedme, personal model", "per-fedavg, fedavg's lr")
ROUNDS, SAMPLE = {"mnist": 800, "synthetic": 600}, {"mnist": 5, "synthetic": 10}
SHARES = {"test_share": 0.25, "val_share": 0.075}  # a tenth of the paper's training rows validate


@dataclass(frozen=True)
class Case:
    data: str
    model: str
    fedavg_lr: float
    alpha: float  # Per-FedAvg's two step sizes
    beta: float
    lam: float  # pFedMe's
    personal_lr: float
    published: tuple[float, ...]  # FedAvg, Per-FedAvg, and pFedMe's global and personal models


CASES = {
    "mnist-mlr": Case("mnist", "linear", 0.02, 0.03, 0.003, 15, 0.1, (93.96, 94.37, 94.18, 95.62)),
    "mnist-dnn": Case("mnist", "mlp:100", 0.02, 0.02, 0.001, 30, 0.05, (98.79, 98.90, 99.16, 99.46)),
    "synthetic-mlr": Case("synthetic", "linear", 0.02, 0.02, 0.002, 20, 0.01, (77.62, 81.49, 78.65, 83.20)),
    "synthetic-dnn": Case("synthetic", "mlp:20", 0.03, 0.01, 0.001, 30, 0.01, (83.64, 85.01, 84.17, 86.36)),
}


def mnist_owners(labels: np.ndarray) -> np.ndarray:
    """Client u holds a piece of the digits u and u + 1 (mod 10). Pieces are sized as the paper's, but disjoint."""
    rng, owners = np.random.RandomState(1), np.empty(len(labels), np.int64)
    for digit in range(10):
        rest = np.flatnonzero(labels == digit)
        holders = [client for client in range(20) if digit in (client % 10, (client + 1) % 10)]
        for client in holders:
            size = len(rest) if client == holders[-1] else rng.randint(len(rest) // 5, len(rest) // 2)
            owners[rest[:size]], rest = client, rest[size:]
    return owners


@lru_cache(1)
def load(name: str, data_dir: Path) -> tailorfed.Dataset:
    if name == "synthetic":
        return tailorfed.load("synthetic:0.5,0.5", **SHARES)
    pixels, labels = read_images("mnist", data_dir)
    x = pixels.reshape(len(labels), -1).astype(np.float32)
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 0.001)  # over all images, as in the paper
    return tailorfed.load({"x": x, "y": labels, "client": mnist_owners(labels)}, task="classification", **SHARES)


def cells(case: Case, given: argparse.Namespace) -> list[Cell]:
    options = run_options(given, rounds=ROUNDS[case.data], sample=SAMPLE[case.data], steps=20, batch_size=20)
    cell = partial(Cell, case.data, partial(load, case.data, given.data_dir), model=case.model)
    pfedme = PFedMe(lam=case.lam, personal_lr=case.personal_lr, beta=2.0)
    return [
        cell(Local(), options=options | {"lr": case.fedavg_lr}),
        cell(FedAvg(), options=options | {"lr": case.fedavg_lr}),
        cell(PerFedAvg(alpha=case.alpha), options=options | {"lr": case.beta}),
        # A client starts each round afresh, so what those outside the sample do shows only in rounds that are scored.
        cell(
            pfedme,
            options=options | {"lr": 0.01},
            views=[replace(pfedme, score="global")],
            between=replace(pfedme, all_train=False),
        ),
        cell(PerFedAvg(alpha=case.alpha), options=options | {"lr": case.fedavg_lr}),
    ]


def main() -> None:
    parser = command_line(__doc__, rounds=None, every=10)
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(CASES))
    given, rows = parser.parse_args(), []
    for name in chosen(given.only, list(CASES)):
        curves = [curve for cell in cells(CASES[name], given) for curve in reversed(measure(cell, given.cache))]
        published = ["", *(f"{figure:.2f}" for figure in CASES[name].published), ""]
        rows += [[name, row, *own.figures(), paper] for row, own, paper in zip(ROWS, curves, published, strict=True)]
    print_table(["Data and model", "Method", SELECTED, BEST, "Published, best test round"], rows)


if __name__ == "__main__":
    main()
