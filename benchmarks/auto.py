"""`auto` at its defaults: on nine real tables against scikit-learn, on Fashion-MNIST against every method, and timed.

Run it as `python -m benchmarks.auto`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import binom

import tailorfed
from benchmarks import data_files, real_tables
from benchmarks.output import chosen, machine, print_table, say
from tailorfed.data.federation import Federation
from tailorfed.methods.catalogue import built_in
from tailorfed.store.outcomes import load_outcome
from tailorfed.store.run_folder import RunFolder

_POOLED = ("pooled linear", "pooled MLP", "pooled trees")
_CHANCE = 0.025  # that a 95% interval calls a client worse when nothing has changed
_TIMED_ROWS = 5000


def error_of(result: tailorfed.Result, method: str, federation: Federation) -> float:
    outputs = load_outcome(RunFolder(result.path).method(list(result.results["methods"]), method).outcome).test_outputs
    is_regression = federation.schema.task == "regression"
    return real_tables.error(outputs if is_regression else softmax(outputs, axis=1), federation)


def tables(given: argparse.Namespace) -> None:
    rows, met, verdicts = [], Counter(), Counter()
    for name in chosen(given.tables, list(real_tables.TABLES)):
        data, splits, own = real_tables.load(name, given.data_dir), [], Counter()
        for seed in range(given.splits):
            federation, result = data.prepare(seed), tailorfed.run(data, seed=seed, threads=given.threads, quiet=True)
            ours = {method: error_of(result, method, federation) for method in ("auto", "local")}
            splits.append(ours | real_tables.baselines(federation, seed))
            own.update(result.results["methods"]["auto"]["gain"]["clients"])
            say(f"{name}, split {seed}: " + ", ".join(f"{key} {error:.4g}" for key, error in splits[-1].items()))
        mean = {key: np.mean([split[key] for split in splits]) for key in splits[0]}
        ratio = mean["auto"] / min(mean[key] for key in _POOLED)
        claims = {"below both ways of training alone": mean["auto"] < min(mean["local"], mean["alone, linear"])}
        claims |= {"within 2% of the best pooled": ratio < 1.02, "below the best pooled": ratio < 1}
        met.update({claim: int(holds) for claim, holds in claims.items()})
        verdicts += own
        counts = f"{own['better']} / {own['within_noise']} / {own['worse']}"
        rows.append([name, *(f"{error:#.4g}" for error in mean.values()), f"{ratio:.3f}", counts])
    print_table(["Table", *mean, "auto / best pooled", "Clients better / unclear / worse"], rows)
    print("\n" + "; ".join(f"{claim}: {count} of {len(rows)}" for claim, count in met.items()) + ".")
    judged = verdicts.total() - verdicts["too_few_rows"]
    most = binom.ppf(0.95, judged, _CHANCE)
    print(
        f"Worse than alone: {verdicts['worse']} of {judged}; chance gives {judged * _CHANCE:.0f}, up to {most:.0f}.\n"
    )


def images(given: argparse.Namespace) -> None:
    data, scores = tailorfed.load(data_files.fashion_mnist(given.data_dir, given.images)), {}
    for name in chosen(given.methods, list(built_in())):
        try:
            result = tailorfed.run(data, name, model="mlp:100", baselines=False, threads=given.threads, quiet=True)
        except tailorfed.InputError as error:
            say(f"{name} is refused: {error}")
            continue
        entry = result.results["methods"][name]
        if entry["status"] == "ok":
            scores[name] = entry["test"]["pooled"], entry["rounds"], entry["seconds"]
        say(f"{name}: {scores.get(name) or entry['error']}")
    ranked = sorted(scores.items(), key=lambda item: -item[1][0])
    rows = [[name, f"{100 * score:.2f}", str(rounds), f"{seconds:.0f}"] for name, (score, rounds, seconds) in ranked]
    print_table(["Method", "Test accuracy, %", "Rounds", "Seconds"], rows)


def timed(given: argparse.Namespace) -> None:
    """The whole command, baselines and report included."""
    rows = []
    for name in ("beijing-air-quality", "gusto", "landmine", "school"):
        source, options = real_tables.TABLES[name](given.data_dir / name)
        frame = pd.read_csv(source) if isinstance(source, Path) else source
        with tempfile.TemporaryDirectory() as folder:
            frame.sample(_TIMED_ROWS, random_state=0).to_csv(Path(folder, "rows.csv"), index=False)
            flags = [part for key, value in options.items() for part in (f"--{key}", value)]
            start = time.perf_counter()
            command = [sys.executable, "-m", "tailorfed", "run", "rows.csv", *flags]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            rows.append([name, str(frame[options["client"]].nunique()), f"{time.perf_counter() - start:.0f}"])
    print_table([f"{_TIMED_ROWS:,} rows of", "Clients", "Seconds"], rows)
    print(f"\n{machine()}.")


def main() -> None:
    parts = {"tables": tables, "images": images, "time": timed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(parts))
    parser.add_argument("--tables", metavar="NAME,...", help=", ".join(real_tables.TABLES))
    parser.add_argument("--methods", metavar="NAME,...", help="for the images; by default all")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--threads", type=int)
    data_files.add_data_options(parser)
    given = parser.parse_args()
    for name in chosen(given.only, list(parts)):
        parts[name](given)


if __name__ == "__main__":
    main()
