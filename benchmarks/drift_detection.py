"""How soon sudden drift is found, whether its kind is right, and how often a stable stream raises an alarm.

    python benchmarks/drift_detection.py [--runs 20] [--first-seed 1000]

A run is one client's stream of 1,200 rows. Every row before a change counts as stable, and so does every row after
the first alarm that follows it.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from data_files import add_data_options
from output import machine, print_table, say

import tailorfed
from tailorfed.streams.detectors.detector import DetectorSettings, DriftDetector

ROWS, IN_TIME = 1200, 300
Stream = tuple[np.ndarray, np.ndarray, int]  # x, y, and the first row after the change
KINDS = {"inputs": "virtual", "concept": "real", "both": "real"}


def scenario(change: str, seed: int, **options: Any) -> Stream:
    made = tailorfed.scenario("nothing", change, clients=1, rows=ROWS, seed=seed, **options)
    return made.x, made.y, made.changes[0].start if made.changes else ROWS


def _moment(change: str, random: np.random.Generator) -> tuple[int, np.ndarray, np.ndarray]:
    start = ROWS if change == "nothing" else int(random.integers(360, 840))
    is_new = np.arange(ROWS) >= start
    return start, is_new & (change != "concept"), is_new & (change != "inputs")


def hyperplane(change: str, seed: int, memory: float = 0.0) -> Stream:
    """Ten normal inputs, of which two move by 1.5. The plane turns by 90 degrees, and 5% of the labels are noise."""
    random = np.random.default_rng(seed)
    start, moved, turned = _moment(change, random)
    x = random.standard_normal((ROWS, 10))
    for row in range(1, ROWS):
        x[row] = memory * x[row - 1] + np.sqrt(1 - memory**2) * x[row]
    x[moved, :2] += 1.5
    old, new = (x @ np.linalg.qr(random.standard_normal((10, 2)))[0]).T
    return x, ((np.where(turned, new, old) > 0) ^ (random.random(ROWS) < 0.05)).astype(int), start


def sea(change: str, seed: int) -> Stream:
    """Street and Kim's: x1 + x2 <= 7 becomes <= 9.5, which changes a fifth of the labels. A tenth are noise."""
    random = np.random.default_rng(seed)
    start, moved, raised = _moment(change, random)
    x = random.uniform(0, 10, (ROWS, 3))
    x[moved, 0] *= 0.6
    return x, ((x[:, :2].sum(axis=1) <= np.where(raised, 9.5, 7)) ^ (random.random(ROWS) < 0.1)).astype(int), start


@cache
def _patients(data_dir: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    table = pd.read_csv(data_dir / "gusto" / "gusto.csv.xz").drop(columns=["grpl", "grps", "regl", "tpa"])
    x = pd.get_dummies(table.drop(columns="day30")).to_numpy(float)
    return x, table.day30.to_numpy(), (table.age > table.age.median()).to_numpy(), (table.sex == "female").to_numpy()


def gusto(change: str, seed: int, data_dir: Path) -> Stream:
    """Real patients in random order, 7% positive. Only the older half comes any more, or women's labels turn."""
    random, (x, y, is_older, is_woman) = np.random.default_rng(seed), _patients(data_dir)
    start, moved, turned = _moment(change, random)
    rows = np.where(moved, random.choice(np.flatnonzero(is_older), ROWS), random.choice(len(y), ROWS))
    return x[rows], y[rows] ^ (turned & is_woman[rows]), start


FAMILIES: dict[str, Callable[[str, int], Stream]] = {
    "`scenario`, table": scenario,
    "`scenario`, regression": partial(scenario, task="regression"),
    "`scenario`, images": partial(scenario, form="images"),
    "Hyperplane": hyperplane,
    "Hyperplane, autocorrelation 0.7": partial(hyperplane, memory=0.7),
    "SEA": sea,
}


def measure(family: Callable[[str, int], Stream], seeds: range) -> list[str]:
    right, delays, false_alarms, stable = dict.fromkeys(KINDS, 0), [], 0, 0
    for change in ("nothing", *KINDS):
        for seed in seeds:
            x, y, start = family(change, seed)
            detectors = DetectorSettings(True, "adwin", 0 if y.dtype.kind == "f" else int(y.max()) + 1, seed)
            alarms = DriftDetector().see(x, y, np.arange(ROWS, dtype=float), detectors)
            found = next((alarm for alarm in alarms if alarm.row >= start), None)
            false_alarms += len(alarms) - bool(found)
            stable += start + (ROWS - found.row if found else 0)
            if found and found.row - start <= IN_TIME:
                delays.append(found.row - start)
                right[change] += KINDS[change] == ("real" if found.is_real else "virtual")
    shares = [len(delays) / 3, *right.values(), sum(right.values()) / 3]
    rate = f"{1000 * false_alarms / stable:.3f}"
    return [*(f"{share / len(seeds):.0%}" for share in shares), f"{np.median(delays):.0f}", rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20, help="for each family and kind of change")
    parser.add_argument("--first-seed", type=int, default=1000)
    add_data_options(parser)
    options = parser.parse_args()
    say(machine())
    seeds = range(options.first_seed, options.first_seed + options.runs)
    header = ["Streams", "Found", "Right: inputs", "concept", "both", "all", "Median delay", "False alarms per 1,000"]
    families = FAMILIES | {"GUSTO": partial(gusto, data_dir=options.data_dir)}
    print_table(header, ([name, *measure(family, seeds)] for name, family in families.items()))


if __name__ == "__main__":
    main()
