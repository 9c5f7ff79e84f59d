"""Three public streams, against a frozen model, naive updating and repeating the last value.

    python benchmarks/real_streams.py [--only beijing,gas,electricity] [--data-dir DIR]

Beijing and electricity get the previous rows' target as inputs, which repeating the last value knows too.
"""

from __future__ import annotations

import argparse
import lzma
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from data_files import add_data_options
from output import chosen, machine, print_table, say

import tailorfed

METHODS = ("frozen", "naive", "last-value", "local", "fedavg", "ditto", "feddrift")
Loaded = tuple[tailorfed.Dataset, dict[str, Any]]


def beijing(folder: Path) -> Loaded:
    """This hour's PM2.5 at 12 stations over the first year, from the weather and the two hours before."""
    stations = []
    for path in sorted((folder / "beijing-air-quality").glob("*.csv*")):
        rows = pd.read_csv(path).iloc[: 365 * 24]
        earlier = {f"{name} before": rows[name].ffill().shift() for name in ("PM2.5", "PM10", "NO2", "CO")}
        earlier |= {"PM2.5 two before": rows["PM2.5"].ffill().shift(2)}
        kept = rows[["station", "PM2.5", "TEMP", "PRES", "DEWP", "RAIN", "wd", "WSPM"]]
        stations.append(kept.assign(**earlier, time=pd.to_datetime(rows[["year", "month", "day", "hour"]])))
    data = tailorfed.load(pd.concat(stations), client="station", target="PM2.5", time="time", task="regression")
    return data, {"period": 48, "warm_up": 1000}


def gas(folder: Path) -> Loaded:
    """The eight batches that are there as published, in their order, as one client."""
    paths = sorted((folder / "gas-sensor-drift").glob("batch*.dat.xz"))
    lines = [line.split() for path in paths for line in lzma.decompress(path.read_bytes()).decode().splitlines()]
    rows = pd.DataFrame([[float(cell.partition(":")[2]) for cell in line[1:]] for line in lines]).add_prefix("sensor")
    rows = rows.assign(gas=[line[0].partition(";")[0] for line in lines], row=np.arange(len(rows)), site="lab")
    return tailorfed.load(rows, client="site", target="gas", time="row", task="classification"), {"warm_up": 445}


def electricity(folder: Path) -> Loaded:
    rows = pd.read_csv(folder / "electricity" / "elec.csv.xz")
    rows = rows.assign(before=rows["class"].shift(), row=np.arange(len(rows)), site="nsw")
    return tailorfed.load(rows, client="site", target="class", time="row"), {"period": 48}


def main() -> None:
    streams = {own.__name__: own for own in (beijing, gas, electricity)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only")
    add_data_options(parser)
    options = parser.parse_args()
    say(machine())

    def row(name: str) -> list[str]:
        data, own = streams[name](options.data_dir)
        results = tailorfed.stream(data, quiet=True, **own).results
        scale, kinds = 100 if results["metric"] == "accuracy" else 1, [alarm["kind"] for alarm in results["alarms"]]
        scores = [f"{scale * results['methods'][method]['test']['pooled']:.1f}" for method in METHODS]
        return [name, f"{len(data):,}", results["metric"], *scores, f"{kinds.count('virtual')}, {kinds.count('real')}"]

    header = ["Stream", "Rows", "Metric", *map("`{}`".format, METHODS), "Alarms: virtual, real"]
    print_table(header, map(row, chosen(options.only, list(streams))))


if __name__ == "__main__":
    main()
