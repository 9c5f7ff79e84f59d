"""The real tables that have natural sites, as parsed tables."""

from __future__ import annotations

from pathlib import Path

import real_tables

import tailorfed
from tailorfed.data.read.table import Table

_MORE = {
    "stroke-trial": ("outcome.csv.xz", {"client": "COUNTRY", "target": "dead_or_dependent"}),
    "tcga-brca": ("patients.csv.xz", {"client": "center", "target": "E", "drop": "T,fold"}),
    "rand-health": ("visits.csv.xz", {"client": "site", "target": "mdvis"}),
    "hotel-rates": ("bookings.csv.xz", {"client": "market_segment", "target": "avg_price_per_room"}),
    "weather-australia": ("days.csv.xz", {"client": "Location", "target": "RainTomorrow"}),
}
NAMES = [*real_tables.TABLES, *_MORE]


def load(name: str, data_dir: Path) -> tailorfed.Dataset:
    if name in real_tables.TABLES:
        return real_tables.load(name, data_dir)
    file, options = _MORE[name]
    return tailorfed.load(data_dir / name / file, test_share=0.3, **options)


def table_of(data: tailorfed.Dataset) -> Table:
    return data._examples.features.table
