"""Stale updates, slow devices and edges on Fashion-MNIST with mlp:100. Times are simulated, so any machine agrees."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import data_files
import numpy as np
from output import print_table, say

import tailorfed
from tailorfed.methods import FedAsync, FedAvg, FedBuff, HierFAVG, Method

TRAIN, VAL, TEST = slice(0, 50_000), slice(55_000, 60_000), slice(60_000, 70_000)  # the last is the official test set
UNSTEADY = "format = 1\n[[devices]]\njitter = 0.5\n"
# The edge's link costs next to nothing, so that a slow device's whole job takes ten times as long.
TENTH_SLOW = """format = 1
edge = {up_mbps = 1e9, down_mbps = 1e9, latency_ms = 0}
devices = [
    {share = 9, jitter = 0.1, gflops = 1, up_mbps = 20, down_mbps = 50, latency_ms = 10},
    {share = 1, jitter = 0.1, gflops = 0.1, up_mbps = 2, down_mbps = 5, latency_ms = 100},
]
"""
Entry = dict[str, Any]  # one method's part of results.json


class Study:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.seed, self._folder = options.seed, folder
        arrays = data_files.fashion_mnist(options.data_dir, options.images)
        self._x, self._y = (np.concatenate([arrays[name][part] for part in (TRAIN, VAL, TEST)]) for name in "xy")
        self._split = np.repeat(["train", "val", "test"], [part.stop - part.start for part in (TRAIN, VAL, TEST)])

    def divide(self, clients: int, dirichlet: float | None = None) -> None:
        """In equal, like parts; or each class in shares from a Dirichlet distribution."""
        random, owner = np.random.default_rng(self.seed), np.arange(len(self._y)) % clients
        for label in range(10) if dirichlet else ():
            rows = self._y == label
            owner[rows] = random.choice(clients, rows.sum(), p=random.dirichlet([dirichlet] * clients))
        path = self._folder / "data.npz"
        np.savez(path, x=self._x, y=self._y, client=owner, split=self._split)
        self._data = tailorfed.load(path)

    def train(self, method: Method, devices: str, **options: Any) -> Entry:
        say(f"Training {method}")
        (profiles := self._folder / "devices.toml").write_text(devices)
        usual = {"model": "mlp:100", "batch_size": 50, "lr": 0.1, "baselines": False, "quiet": True, "seed": self.seed}
        result = tailorfed.run(self._data, method, profiles=profiles, **usual | options)
        entry = result.results["methods"][method.name]
        if entry["status"] != "ok":
            raise SystemExit(entry["error"])
        return entry


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def staleness(study: Study) -> bool:
    """100 like clients. A job is 10 steps, and a round 10 jobs. Discarded replies count as gradients too."""
    marks, rounds = (500, 1000, 2000, 4000), {"rounds": 40, "eval_every": 1}
    study.divide(1)
    entries = {"plain SGD": study.train(FedAvg(), UNSTEADY, steps=100, **rounds)}
    study.divide(100)
    entries["fedavg"] = study.train(FedAvg(), UNSTEADY, sample=10, **rounds)
    for bound in (4, 16):
        for weighting in ("constant", "polynomial", "hinge"):
            method = FedAsync(weighting=weighting, max_staleness=bound)
            entries[f"fedasync, {weighting}, at most {bound}"] = study.train(method, UNSTEADY, sample=10, **rounds)
    rows = []
    for name, entry in entries.items():
        within = [[point["val"] for point in entry["curve"] if point["steps"] <= mark] for mark in marks]
        totals = entry["simulated"]
        stale = [f"{totals['mean_staleness']:.1f}", str(totals["replies"]["stale"])]
        rows.append([name, *(percent(max(scores)) for scores in within), percent(entry["test"]["pooled"]), *stale])
    say("The best validation accuracy within so many gradients, and the kept round's test accuracy, in percent:")
    print_table(["Method", *(f"{mark:,}" for mark in marks), "Test", "Mean staleness", "Discarded"], rows)
    return True


def stragglers(study: Study) -> bool:
    """100 unlike clients, 20 at work at a time, and a tenth of the devices ten times slower."""
    targets, options = (0.75, 0.8), {"sample": 20, "eval_every": 1}
    study.divide(100, dirichlet=0.5)
    entries = {
        "fedavg": study.train(FedAvg(), TENTH_SLOW, rounds=40, **options),
        "fedavg, deadline 1 s": study.train(FedAvg(), TENTH_SLOW, rounds=40, deadline=1, **options),
        "fedasync": study.train(FedAsync(), TENTH_SLOW, rounds=60, **options),
        "fedbuff": study.train(FedBuff(), TENTH_SLOW, rounds=60, **options),
    }

    def seconds_to(name: str, target: float) -> float:
        return next((point["simulated_seconds"] for point in entries[name]["curve"] if point["val"] >= target), np.inf)

    def cells(name: str, target: float) -> list[str]:
        own = seconds_to(name, target)
        return [f"{own:.1f}", f"{seconds_to('fedavg', target) / own:.1f}"] if own < np.inf else ["never", ""]

    headings = [text for target in targets for text in (f"Seconds to {target:.0%}", "Times sooner")]
    print_table(["Method", *headings], [[name, *(c for t in targets for c in cells(name, t))] for name in entries])
    return all(3 * seconds_to("fedasync", target) <= seconds_to("fedavg", target) < np.inf for target in targets)


def edges(study: Study) -> bool:
    """50 unlike clients on 5 edges. Each takes 600 steps in all, 10 between two averages."""
    study.divide(50, dirichlet=0.5)
    entries = {"fedavg": study.train(FedAvg(), UNSTEADY, steps=10, batch_size=20, rounds=60)}
    for each in (2, 5, 10):
        entries[f"hierfavg, edge_rounds={each}"] = study.train(
            HierFAVG(edges=5, edge_rounds=each), UNSTEADY, steps=10, batch_size=20, rounds=60 // each
        )
    flat, rows = entries["fedavg"], []
    for name, entry in entries.items():
        sent, gap = entry["simulated"]["bytes"], entry["test"]["pooled"] - flat["test"]["pooled"]
        share = sent["cloud"] / flat["simulated"]["bytes"]["cloud"]
        met = "" if entry is flat else "yes" if gap >= -0.01 and share <= 0.2 else "no"
        megabytes = [f"{sent[tier] / 1e6:,.0f}" for tier in ("devices", "cloud")]
        rows.append([name, percent(entry["test"]["pooled"]), *megabytes, f"{share:.0%}", met])
    print_table(["Method", "Test, %", "Devices, MB", "Cloud, MB", "Of fedavg's", "Within a point, at a fifth"], rows)
    return rows[1][-1] == "yes"  # the default setting


def main() -> int:
    studies = {study.__name__: study for study in (staleness, stragglers, edges)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seed", type=int, default=0)
    data_files.add_data_options(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tailorfed-benchmark-") as folder:
        return not studies[options.study](Study(options, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
