"""The check for sites that disagree, on real tables: what it flags as they are, and what it finds once planted.

    python benchmarks/site_check.py [--only gusto,school] [--trials 10] [--show]

Teams are all of a table's sites, and random sets of three. A trial plants a fault in every column of one site: numbers
get another unit, and categories and classes another spelling. Only sites of 20 people or more get one.
"""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import site_tables
from data_files import DATA_DIR
from output import chosen, print_table, say

from tailorfed.data.options import DataOptions
from tailorfed.data.read.table import Table
from tailorfed.data.site_checks.folder_check import differences_by_site

FACTORS = (2.20462, 2.54, 7.50062, 10, 18.016, 100, 1000)  # or their inverses
_FEWEST_ROWS, _MOST_ROWS = 20, 1_000  # of a site
_FEWEST_VALUES = 11  # fewer are codes, which have no unit
_MOST_CATEGORIES = 20


def some_sites(table: Table, sites: np.ndarray, rng: np.random.Generator) -> Table:
    rows = np.sort(np.concatenate([rng.permutation(np.flatnonzero(table.client == one))[:_MOST_ROWS] for one in sites]))
    people = None if table.people is None else table.people[rows]
    features = table.features.iloc[rows].reset_index(drop=True)
    return replace(table, features=features, client=table.client[rows], target=table.target[rows], people=people)


def flagged(table: Table) -> dict[str, dict[str, str]]:
    """By site and column, what is said."""
    site, names = pd.factorize(table.client)
    found, _ = differences_by_site(table, site, dict.fromkeys(names, tuple(table.features)), DataOptions())
    return {name: {one.column: one.describe() for one in own} for name, own in found.items()}


def respelled(names: list[str], rng: np.random.Generator) -> list[str]:
    """As codes, as initials where those differ, or in another language."""
    initials = [name[0] + "." for name in names]
    ways = [[str(101 + place) for place in range(len(names))], [name[::-1] + "ska" for name in names]]
    if len(set(initials)) == len(names) and all(len(name) > 2 for name in names):
        ways.append(initials)
    return ways[rng.integers(len(ways))]


def planted(table: Table, site: str, rng: np.random.Generator) -> tuple[Table, dict[str, str]]:
    """And the kind of fault in each column that has one."""
    features, kinds, at = table.features.copy(), {}, table.client == site
    for name, column in table.features.items():
        distinct = column[at].nunique()
        if column.dtype.kind == "f" and distinct >= _FEWEST_VALUES and column[at].count() >= _FEWEST_ROWS:
            factor = rng.choice(FACTORS)
            features.loc[at, name] *= factor ** rng.choice([-1, 1])
            kinds[name] = "small" if factor < 3 else "large"
        elif column.dtype.kind == "O" and distinct >= 2 and column.nunique() <= _MOST_CATEGORIES:
            names = list(column.dropna().unique())
            other = column.astype(object).map(dict(zip(names, respelled(names, rng), strict=True)))
            features[name] = pd.Categorical(column.astype(object).where(~at, other))
            kinds[name] = "spelling"
    if len(table.classes) == 2:
        other = ("nein", "ja") if rng.random() < 0.5 else ("A", "B")
        table = replace(table, classes=(*table.classes, *other), target=table.target + 2 * at)
        kinds[table.target_name] = "spelling"
    return replace(table, features=features), kinds


def measure(table: Table, trials: int, seed: int, show: bool) -> Counter[str]:
    rng, counts = np.random.default_rng(seed), Counter[str]()
    sizes = pd.Series(table.client).value_counts().sort_index()
    sites, large = sizes.index.to_numpy(), sizes.index[sizes >= _FEWEST_ROWS].to_numpy()
    everyone = some_sites(table, sites, rng)
    trios = [some_sites(table, rng.choice(large, 3, replace=False), rng) for _ in range(trials)]
    for size, teams in (("all", [everyone]), ("three", trios)):
        for team in teams:
            found = flagged(team)
            counts[f"{size} flagged"] += sum(map(bool, found.values()))
            counts[f"{size} of"] += len(found)
            for site, own in found.items() if show else ():
                for said in own.values():
                    say(f"  {size}, {site}: {said[:230]}")
    for team in [everyone] * (trials // 5) + trios:
        site = rng.choice(np.intersect1d(team.client, large))
        changed, kinds = planted(team, site, rng)
        found = flagged(changed)[site]
        for column, kind in kinds.items():
            counts[f"{kind} flagged"] += column in found
            counts[f"{kind} of"] += 1
            if show and column not in found:
                say(f"  missed at {site} of {len(set(team.client))}: {column} ({kind})")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, default=DATA_DIR)
    parser.add_argument("--only")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each flag and each miss")
    asked = parser.parse_args()
    results = {}
    for name in chosen(asked.only, site_tables.NAMES):
        say(name)
        results[name] = measure(
            site_tables.table_of(site_tables.load(name, asked.data_dir)), asked.trials, asked.seed, asked.show
        )
    results["all"] = sum(results.values(), Counter())
    titles = {
        "all": "Sites flagged, all sites",
        "three": "Sites flagged, teams of 3",
        "spelling": "Spellings caught",
        "large": "Factors from 7.5 caught",
        "small": "Factors 2.2, 2.54 caught",
    }
    rows = [
        [name, *(f"{own[f'{key} flagged']} of {own[f'{key} of']}" for key in titles)] for name, own in results.items()
    ]
    print_table(["Table", *titles.values()], rows)


if __name__ == "__main__":
    main()
