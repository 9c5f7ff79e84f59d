"""Rotated MNIST in sequence: how much each remedy forgets under FedAvg.

    python benchmarks/forgetting.py [--seeds 200,201] [--data-dir DIR]

Five clients each see 1,200 digits at each of 0, 45, 90 and 135 degrees. No image comes twice.
"""

from __future__ import annotations

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
from data_files import add_data_options
from output import machine, print_table, say

import tailorfed
from tailorfed.data.features.shift import rotate
from tailorfed.streams.remedies.registry import REMEDIES

CLIENTS, ROWS, DEGREES = 5, 1200, (0, 45, 90, 135)
OPTIONS: dict[str, Any] = {"model": "mlp:100", "period": 50, "probes": 120, "baselines": False, "quiet": True}


def rotated_mnist(data_dir: Path, seed: int) -> tailorfed.Dataset:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((data_dir / "mnist" / name).read_bytes()), np.uint8, offset=header)

    time, client = np.divmod(np.arange(CLIENTS * ROWS * len(DEGREES)), CLIENTS)
    drawn = np.random.default_rng(seed).permutation(60_000)[: len(time)]
    x = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[drawn].astype(np.float32) / 255
    for task, degrees in enumerate(DEGREES):
        x[time // ROWS == task] = rotate(x[time // ROWS == task], degrees)
    y = read("train-labels-idx1-ubyte.gz", 8)[drawn]
    return tailorfed.load({"x": x, "y": y, "client": client, "time": time}, time="time", task="classification")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="200,201")
    add_data_options(parser)
    options = parser.parse_args()
    say(machine())
    given = {"changes": [ROWS * task for task in range(1, len(DEGREES))], "detect": "none"}
    trials = {
        "given": (["none", *REMEDIES], given),
        "found by alarms": (["none", "replay", "expansion", "packnet", "piggyback"], {}),
    }
    found: dict[tuple[str, str], list[list[float]]] = {}
    for seed in map(int, options.seeds.split(",")):
        data = rotated_mnist(options.data_dir, seed)
        for changes, (remedies, own) in trials.items():
            result = tailorfed.stream(data, "fedavg", remedy=remedies, seed=seed, **own, **OPTIONS)
            kinds = [alarm["kind"] for alarm in result.alarms]
            say(f"seed {seed}, changes {changes}: {len(kinds)} alarms, {kinds.count('real')} of real drift")
            for remedy, entry in zip(remedies, result.results["methods"].values(), strict=True):
                scores = [entry["test"]["pooled"], entry["average"], entry["backward_transfer"], entry["forgetting"]]
                found.setdefault((remedy, changes), []).append(scores)
    means = {key: 100 * np.mean(scores, axis=0) for key, scores in found.items()}
    print_table(
        ["Remedy", "Changes", "Before training", "All tasks at the end", "Backward transfer", "Forgetting", "Removed"],
        (
            [f"`{remedy}`", changes, *map("{:.1f}".format, own), f"{1 - own[-1] / means['none', changes][-1]:.0%}"]
            for (remedy, changes), own in means.items()
        ),
    )


if __name__ == "__main__":
    main()
