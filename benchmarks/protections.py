"""Test accuracy under a privacy budget, and with bad members. Every setting that is not named is the default.

python benchmarks/protections.py [--only clients,hospitals,sites,bad-members] [--seeds 3]
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import real_tables
from data_files import add_data_options
from output import chosen, print_table, say

import tailorfed

EPSILONS = (0.5, 1, 3, 8)
PRIVATE = ("fedavg", "fedper", "ditto")
ATTACKS = {
    "Flipped labels": {"attack": "flip-labels"},
    **{f"Update x {scale}": {"attack": "scale-update", "attack_scale": scale} for scale in (-3, -10)},
}
DEFENCES = {
    "`local`": ("local", None),
    "`fedavg`": ("fedavg", None),
    "`fedavg`, clipped mean": ("fedavg", "clipped-mean"),
    "`fedavg`, median": ("fedavg", "median"),
    "`fedavg`, trimmed mean": ("fedavg", "trimmed-mean"),
    "`ditto`": ("ditto", None),
    "`ditto`, median": ("ditto", "median"),
    "`fedamp`": ("fedamp", None),
}


def trained(data: tailorfed.Dataset, methods: Sequence[str], seed: int, **options: Any) -> list[dict[str, Any]]:
    say(f"{', '.join(methods)}, seed {seed}: {options}")
    results = tailorfed.run(data, methods, seed=seed, baselines=False, quiet=True, **options).results
    return list(results["methods"].values())


def cell(scores: Sequence[float]) -> str:
    """The mean in percent, and half the range over the seeds."""
    if np.isnan(scores).any():
        return f"{np.isnan(scores).sum()} of {len(scores)} diverged"
    return f"{100 * np.mean(scores):.1f} ± {50 * np.ptp(scores):.1f}"


def against_epsilon(title: str, data: tailorfed.Dataset, level: str, seeds: int, **options: Any) -> None:
    def cells(methods: Sequence[str], **budget: Any) -> list[str]:
        runs = [trained(data, methods, seed, **options, **budget) for seed in range(seeds)]
        return [cell([own["test"]["pooled"] for own in entries]) for entries in zip(*runs, strict=True)]

    alone, *open_ = cells(["local", *PRIVATE])
    rows = [[f"{epsilon:g}", *cells(PRIVATE, dp_epsilon=epsilon, dp_level=level)] for epsilon in EPSILONS]
    print(f"\n{title}. Training alone: {alone}\n")
    print_table(["Epsilon", *(f"`{name}`" for name in PRIVATE)], [*rows, ["No noise", *open_]])


def clients(data_dir: Path, seeds: int) -> None:
    data = tailorfed.load("mnist", partition="dirichlet:0.5", clients=1000, data_dir=data_dir)
    options = {"model": "mlp:32", "sample": 200, "rounds": 100, "eval_every": 10}
    against_epsilon("For each client: MNIST, 1,000 clients", data, "client", seeds, **options)


def hospitals(data_dir: Path, seeds: int) -> None:
    against_epsilon("For each row: heart-disease", real_tables.load("heart-disease", data_dir), "row", seeds, rounds=30)


def sites(data_dir: Path, seeds: int) -> None:
    data = tailorfed.load("mnist", partition="dirichlet:0.5", clients=5, data_dir=data_dir)
    options = {"model": "mlp:32", "rounds": 10, "steps": 20, "batch_size": 256, "lr": 0.1, "eval_every": 10}
    against_epsilon("For each row: MNIST, 5 sites", data, "row", seeds, **options)


def bad_members(data_dir: Path, seeds: int) -> None:
    data = real_tables.load("wisdm-v1.1", data_dir)

    def row(method: str, rule: str | None) -> list[str]:
        scores = []
        for seed in range(seeds):
            attacked = [
                trained(data, [method], seed, aggregate=rule, bad_members=0.2, **own) for own in ATTACKS.values()
            ]
            calm = trained(data, [method], seed, aggregate=rule, bad_members=0.2, attack="scale-update", attack_scale=1)
            scores.append([own["test"]["pooled"] if own["status"] == "ok" else np.nan for (own,) in (calm, *attacked)])
        return list(map(cell, np.transpose(scores)))

    print("\nwisdm-v1.1, with 7 of its 36 people bad. The scores are the others'.\n")
    print_table(["Method", "All honest", *ATTACKS], [[name, *row(*own)] for name, own in DEFENCES.items()])


def main() -> None:
    cases = {"clients": clients, "hospitals": hospitals, "sites": sites, "bad-members": bad_members}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", help=f"some of {','.join(cases)}")
    parser.add_argument("--seeds", type=int, default=3)
    add_data_options(parser)
    options = parser.parse_args()
    for name in chosen(options.only, list(cases)):
        cases[name](options.data_dir, options.seeds)


if __name__ == "__main__":
    main()
