"""The table of the sites' characteristics."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tailorfed.evaluate.results.evidence import MISSING, Characteristics, ColumnSummary, SiteSummary
from tailorfed.report.paper.exhibit import Exhibit, Table

_MOST_SHOWN = 20  # sites on the page
_WITHHELD = "*"


def characteristics_exhibit(characteristics: Characteristics, clients: int, is_of_a_team: bool) -> Exhibit:
    """Returns the table, with a line for each number and category, and a column for each site."""
    overall = characteristics.all
    sites = list(characteristics.sites.values())
    named = [("All", overall), *characteristics.sites.items()]
    headings = ["Characteristic", *(f"{name} (n = {site.rows:,})" for name, site in named)]
    rows = list(_lines(overall, sites))
    caption = "All rows: those for training, validation and testing."
    if any(cell == _WITHHELD or cell.startswith("≥") for row in rows for cell in row[1:]):
        caption += f" {_WITHHELD} is withheld, as it would describe a few people, and a count with ≥ leaves those out."
    if is_of_a_team:
        caption += " Each member's own column is in its own report."
    elif 1 < clients != len(sites):
        caption += f" {len(sites):,} of the {clients:,} clients have a column: the largest, and none of a few people."
    if len(sites) > _MOST_SHOWN:
        caption += f" This page shows the first {_MOST_SHOWN}, and the CSV has all."
    shown = Table(headings[: _MOST_SHOWN + 2], [row[: _MOST_SHOWN + 2] for row in rows])
    return Exhibit("characteristics", "Characteristics", caption, Table(headings, rows), shown=shown)


def _lines(overall: SiteSummary, sites: list[SiteSummary]) -> Iterator[list[str]]:
    if overall.people < 0.99 * overall.rows:  # and not just a few copies of rows
        yield ["People", *(f"{site.people:,}" for site in (overall, *sites))]
    for name, column in overall.columns.items():
        if column.is_number and column.mean is not None:
            decimals = max(2 - math.floor(math.log10(column.std or 1)), 0)
            yield [f"{name}, mean (SD)", *(_mean(site.columns[name], decimals) for site in (overall, *sites))]
        levels = list(column.counts)
        if set(levels) - {MISSING} == {"0", "1"}:
            levels.remove("0")
        for level in levels:
            label = f"{name} missing, n (%)" if level == MISSING else f"{name} = {level}, n (%)"
            yield [label, *(_count(site.columns[name], level, site.rows) for site in (overall, *sites))]


def _mean(column: ColumnSummary, decimals: int) -> str:
    if column.mean is None:
        return _WITHHELD if column.withheld or not column.counts else "-"
    return f"{column.mean:z,.{decimals}f} ({column.std:,.{decimals}f})"


def _count(column: ColumnSummary, level: str, rows: int) -> str:
    count = column.counts.get(level, 0)
    if level in column.withheld:
        return f"≥ {count:,} ({count / rows:.1%})" if count else _WITHHELD
    return f"{count:,} ({count / rows:.1%})"
