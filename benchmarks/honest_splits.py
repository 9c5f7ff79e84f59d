"""The error that a run claims, beside its true error on people or years that it never saw.

Run it as `python -m benchmarks.honest_splits`.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

import tailorfed
from benchmarks import data_files
from benchmarks.output import chosen, print_table, say

_FIRST_UNSEEN_DAY = "2015-07-01"  # the last two of nine years


@dataclass(frozen=True)
class Case:
    table: pd.DataFrame
    is_unseen: pd.Series
    client: str
    target: str
    at_random: dict[str, str]  # the option that splits rows at random


def rand_health(folder: Path, seed: int) -> Case:
    """Half of the people are unseen."""
    table = pd.read_csv(folder / "visits.csv.xz")
    unseen = table.zper.drop_duplicates().sample(frac=0.5, random_state=seed)
    return Case(table, table.zper.isin(unseen), "site", "mdvis", {"group": "none"})


def parkinsons(folder: Path, seed: int) -> Case:
    """The 42 patients are dealt to six sites, and two of each site's seven are unseen."""
    table = pd.read_csv(folder / "parkinsons_updrs.data").drop(columns="motor_UPDRS")
    turn = np.random.default_rng(seed).permutation(42)[table["subject#"] - 1]
    return Case(table.assign(site=turn % 6), pd.Series(turn >= 30), "site", "total_UPDRS", {"group": "none"})


def weather(folder: Path, seed: int) -> Case:
    """A quarter of the stations, drawn at random."""
    table = pd.read_csv(folder / "days.csv.xz")
    table = table[table.Location.isin(table.Location.drop_duplicates().sample(frac=0.25, random_state=seed))]
    return Case(table, table.Date >= _FIRST_UNSEEN_DAY, "Location", "RainTomorrow", {"time": "none"})


CASES: dict[str, Callable[[Path, int], Case]] = {
    "rand-health": rand_health,
    "parkinsons-telemonitoring": parkinsons,
    "weather-australia": weather,
}


def true_score(metric: str, truth: pd.Series, predicted: pd.DataFrame) -> float:
    if metric == "rmse":
        return float(metrics.root_mean_squared_error(truth, predicted.prediction))
    if metric == "accuracy":
        return float(metrics.accuracy_score(truth, predicted.prediction))
    if metric == "auc":
        return float(metrics.roc_auc_score(truth == "Yes", predicted.p_Yes))
    raise SystemExit(f"This benchmark cannot compute the metric {metric!r}.")


def measure(case: Case, method: str, seed: int, options: dict[str, str]) -> list[str]:
    data = tailorfed.load(case.table[~case.is_unseen], client=case.client, target=case.target, **options)
    result = tailorfed.run(data, method, baselines=False, seed=seed, threads=1, quiet=True)
    metric, claim = result.results["metric"], result.results["methods"][method]["test"]
    unseen = case.table[case.is_unseen]
    truth = true_score(metric, unseen[case.target], result.predict(unseen.drop(columns=case.target)))
    claimed, (low, high) = claim["pooled"], claim["interval"]
    errors = (claimed, truth) if metric == "rmse" else (1 - claimed, 1 - truth)
    holds = low <= truth <= high or abs(errors[1] - errors[0]) <= 0.1 * errors[0]
    split = ", ".join(filter(None, result.results["data"]["split"].values())) or "rows at random"
    return [split, metric, f"{claimed:.4g} ({low:.4g} to {high:.4g})", f"{truth:.4g}", "yes" if holds else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data_files.add_data_options(parser)
    parser.add_argument("--only", help="tables, as A,B")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--at-random", action="store_true", help="split rows at random instead")
    given, rows = parser.parse_args(), []
    for name in chosen(given.only, list(CASES)):
        for seed in range(given.seeds):
            case = CASES[name](given.data_dir / name, seed)
            rows.append(
                [name, str(seed), *measure(case, given.method, seed, case.at_random if given.at_random else {})]
            )
            say(" ".join(rows[-1]))
    print_table(["Table", "Seed", "Split by", "Metric", "Claimed (95% interval)", "True", "Holds"], rows)


if __name__ == "__main__":
    main()
