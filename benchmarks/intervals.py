"""How many test rows of real tables lie in their 90% prediction intervals, which are made from validation rows."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import tailorfed
from benchmarks.data_files import DATA_DIR
from benchmarks.output import chosen, print_table, say
from benchmarks.real_tables import TABLES


def _small_schools(folder: Path) -> tuple[Any, dict[str, Any]]:
    pupils, options = TABLES["school"](folder / "school")
    return pd.DataFrame(pupils).groupby("client").sample(frac=0.25, random_state=0), options


def _table(name: str, **changes: Any) -> Callable[[Path], tuple[Any, dict[str, Any]]]:
    def read(folder: Path) -> tuple[Any, dict[str, Any]]:
        source, options = TABLES[name](folder / name)
        return source, options | changes

    return read


def _hotel(**changes: Any) -> Callable[[Path], tuple[Any, dict[str, Any]]]:
    options = {"client": "market_segment", "target": "avg_price_per_room", **changes}
    return lambda folder: (folder / "hotel-rates" / "bookings.csv.xz", options)


CASES: dict[str, Callable[[Path], tuple[Any, dict[str, Any]]]] = {
    "school": _table("school"),
    "small-schools": _small_schools,
    "rand-health": lambda folder: (
        folder / "rand-health" / "visits.csv.xz",
        {"client": "site", "target": "mdvis", "task": "regression"},
    ),
    "parkinsons": _table("parkinsons-telemonitoring"),
    "hotel": _hotel(time="none"),
    "hotel-in-time": _hotel(time="arrival_date_num"),
    "beijing": _table("beijing-air-quality", time="none"),
    "beijing-in-time": _table("beijing-air-quality"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=DATA_DIR)
    parser.add_argument("--only", help=f"Some of {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rows = []
    for name in chosen(arguments.only, list(CASES)):
        say(name)
        source, options = CASES[name](arguments.data_dir)
        results = tailorfed.run(tailorfed.load(source, **options), seed=arguments.seed, quiet=True).results
        methods = [results["methods"][label] for label in ("auto", "fedavg", "local")]
        covered = [f"{method['prediction_intervals']['coverage']:.1%}" for method in methods]
        rows.append([name, f"{len(results['data']['clients']):,}", f"{results['data']['n_test']:,}", *covered])
    print_table(["Table", "Clients", "Test rows", "`auto`", "`fedavg`", "`local`"], rows)


if __name__ == "__main__":
    main()
