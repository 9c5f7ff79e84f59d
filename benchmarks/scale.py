"""Measures how the command scales with clients, rounds, rows and settings, and prints each figure beside its target."""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import data_files
import numpy as np
import pandas as pd
import product
from output import chosen, machine, print_table, say
from process import CommandFailed, measure
from workloads import Workload

NEVER = 10**7  # as --eval-every: only after the last round
LEARNING_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Figure:
    claim: str
    value: float
    most: float | None  # the target; None where finishing is all that is claimed
    unit: str
    detail: str = ""

    def row(self, judged: bool) -> list[str]:
        target = "finishes" if self.most is None else f"at most {self.most:g} {self.unit}"
        met = "yes" if self.most is None or self.value <= self.most else "no"
        return [self.claim, f"{self.value:.2f} {self.unit}", target, met if judged else "", self.detail]


@dataclass(frozen=True)
class Bench:
    folder: Path
    quick: bool

    def size(self, full: int) -> int:
        return max(full // 100, 2) if self.quick else full

    def arrays(self, method: str, model: str, clients: int, rows: tuple[int, int], inputs: int) -> list[object]:
        """The command's arguments, for made-up clients with these many training and test rows."""
        data = data_files.save(self.folder / "rows.npz", data_files.made_up(clients, *rows, inputs))
        return product.arguments_for(Workload(method, method, model), data)

    def table(self, method: str, clients: int, rows: int) -> list[object]:
        """The command's arguments, for a CSV of 12 numbers and 2 categories a row."""
        rng, path = np.random.default_rng(0), self.folder / "table.csv"
        numbers = rng.standard_normal((rows, 12))
        frame = pd.DataFrame(numbers.round(3)).add_prefix("number")
        frame["colour"], frame["side"] = rng.choice(["red", "green", "blue"], rows), rng.choice(["left", "right"], rows)
        frame["site"] = [f"site{row % clients}" for row in range(rows)]
        frame["label"] = np.where(numbers[:, :3].sum(axis=1) + rng.standard_normal(rows) > 0, "yes", "no")
        frame.to_csv(path, index=False)
        return [path, "--client", "site", "--target", "label", "--method", method, "--model", "mlp"]

    def run(self, arguments: list[object], rounds: int) -> product.Run:
        return product.run(arguments, rounds)

    def start_up(self, words: list[str]) -> float:
        """Returns the seconds of a command that trains nothing."""
        return float(np.median([measure([*product.COMMAND, *words]).wall for _ in range(1 if self.quick else 5)]))

    def pair(self, arguments: list[object], rounds: int, extra_rounds: int) -> product.Pair:
        return product.run_pair(arguments, rounds, self.size(extra_rounds), least_seconds=0 if self.quick else 3)


def ratio(claim: str, first: float, second: float, most: float, unit: str) -> Figure:
    return Figure(claim, first / second, most, "times", f"{first:.4g} {unit} against {second:.4g} {unit}")


def spill(bench: Bench) -> Iterator[Figure]:
    clients, sample, rounds = bench.size(10_000), bench.size(100), 10 if bench.quick else 120
    arguments = bench.arrays("ditto", "mlp:100", clients, (5, 1), inputs=784)
    run = bench.run([*arguments, "--sample", sample], rounds)
    # After 120 rounds about 7,000 clients hold a model of 318 kB, which is more than the limit.
    detail = f"{rounds} rounds in {run.wall:.0f} s; the run folder holds {run.folder_mb / 1000:.1f} GB"
    yield Figure(f"Peak memory: Ditto, mlp:100, {sample} of {clients:,} clients", run.peak_mb / 1000, 2, "GB", detail)


def population(bench: Bench) -> Iterator[Figure]:
    few, many, costs = bench.size(10_000), bench.size(100_000), []
    for clients in (many, few):
        arguments = [*bench.arrays("fedavg", "linear", clients, (10, 1), inputs=20), "--sample", bench.size(100)]
        costs.append(1000 * bench.pair(arguments, rounds=5, extra_rounds=1000).per_round)
    yield ratio(f"A round of FedAvg, linear, at {many:,} clients against {few:,}", *costs, 1.5, "ms")


def long_run(bench: Bench) -> Iterator[Figure]:
    arguments = bench.table("ditto", clients=20, rows=2000)
    long, short = (bench.run(arguments, bench.size(rounds)) for rounds in (1000, 100))
    claim = f"Peak memory of Ditto over {long.rounds:,} rounds against {short.rounds}"
    yield ratio(claim, long.peak_mb, short.peak_mb, 1.05, "MB")


def fedamp(bench: Bench) -> Iterator[Figure]:
    clients = bench.size(1000)
    run = bench.run(bench.arrays("fedamp", "mlp:100", clients, (10, 2), inputs=784), rounds=3)
    detail = f"peak memory {run.peak_mb:.0f} MB"
    yield Figure(f"FedAMP, mlp:100, {clients:,} clients: the whole command for 3 rounds", run.wall, None, "s", detail)


def table_size(bench: Bench) -> Iterator[Figure]:
    rows = bench.size(50_000)
    large, small = (bench.run(bench.table("fedavg", 20, count), rounds=10) for count in (10 * rows, rows))
    claim = f"A table of {10 * rows:,} rows against {rows:,}"
    yield ratio(f"{claim}: the whole command", large.wall, small.wall, 10, "s")
    yield ratio(f"{claim}: training", large.seconds, small.seconds, 10, "s")
    yield ratio(f"{claim}: peak memory", large.peak_mb, small.peak_mb, 10, "MB")


def learning_rates(bench: Bench) -> Iterator[Figure]:
    arguments = bench.table("fedavg", clients=10, rows=1000)
    several, one = (
        bench.run([*arguments, "--set", f"fedavg.lr={','.join(map(str, rates))}"], bench.size(100))
        for rates in (LEARNING_RATES, LEARNING_RATES[3:4])
    )
    claim = f"{len(several.methods)} learning rates against one, 1,000 rows, {one.rounds} rounds"
    yield ratio(f"{claim}: the whole command", several.wall, one.wall, 2, "s")
    yield ratio(f"{claim}: training", several.seconds, one.seconds, 2, "s")


def scoring(bench: Bench) -> Iterator[Figure]:
    """The product sets validation rows aside, and scores each client's own model on them."""
    arrays = data_files.made_up(clients=20, train_rows=bench.size(1000), test_rows=0, inputs=784)
    del arrays["split"]
    arguments = [data_files.save(bench.folder / "rows.npz", arrays), "--task", "classification", "--method", "fedper"]
    arguments += ["--model", "mlp:100", "--lr", 0.005, "--batch-size", 10, "--val-share", 0.2, "--test-share", 0.05]
    unscored = bench.pair([*arguments, "--eval-every", NEVER], rounds=2, extra_rounds=100)
    scored = bench.run([*arguments, "--eval-every", 1], unscored.long.rounds)
    cost = (scored.seconds - unscored.long.seconds) / (scored.rounds - 1)
    claim = "Scoring all clients against a training round: FedPer, mlp:100"
    yield ratio(claim, 1000 * cost, 1000 * unscored.per_round, 1, "ms")


def help_time(bench: Bench) -> Iterator[Figure]:
    for words in (["--help"], ["run", "--help"]):
        yield Figure(f"`tailorfed {' '.join(words)}`", bench.start_up(words), 0.5, "s", "a median")


CLAIMS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "spill": spill,
    "population": population,
    "long-run": long_run,
    "fedamp": fedamp,
    "table-size": table_size,
    "learning-rates": learning_rates,
    "scoring": scoring,
    "help": help_time,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(CLAIMS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs; nothing is judged")
    options = parser.parse_args()
    rows, failed = [], False
    for name in chosen(options.only, list(CLAIMS)):
        say(f"Measuring {name}")
        with tempfile.TemporaryDirectory(prefix="tailorfed-benchmark-") as folder:
            try:
                figures = list(CLAIMS[name](Bench(Path(folder), options.quick)))
                rows += [each.row(judged=not options.quick and not math.isnan(each.value)) for each in figures]
            except CommandFailed as error:
                say(f"{name}: FAILED: {error}")
                rows.append([name, "failed", "", "no", ""])
                failed = True
    print_table(["Claim", "Measured", "Target", "Met", "Detail"], rows)
    print(f"\n{machine()}.")
    return failed


if __name__ == "__main__":
    sys.exit(main())
