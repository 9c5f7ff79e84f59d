"""The peak memory of a stream, as its file gets ten times as long.

    python benchmarks/stream_memory.py [--rows 100000]

The file has 4 clients, 12 numbers and a category, and its rows are shuffled. A member reads the same rows as its own.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from output import machine, print_table, say
from process import measure

ROLES = "target='level', time='hour'"
TRAINING = "'fedavg', baselines=False, detect='none', period=500, batch_size=100, epochs=1, quiet=True"
PROGRAMS = {
    "`stream` on the path": f"import sys, tailorfed; tailorfed.stream(sys.argv[1], {TRAINING}, client='site', {ROLES})",
    "`stream` on what `load` has read": (
        f"import sys, tailorfed; tailorfed.stream(tailorfed.load(sys.argv[1], client='site', {ROLES}), {TRAINING})"
    ),
    "A member's reading, without training": f"""
import pathlib, sys
from tailorfed.data.options import DataOptions
from tailorfed.data.sites import SiteData
SiteData.read(pathlib.Path(sys.argv[1]), 'me', DataOptions({ROLES}), 0, warm_up=100)
""",
}


def write_readings(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    order, x = random.permutation(rows), random.normal(size=(rows, 12)).round(4)
    others = {"site": np.array(list("abcd"))[order % 4], "hour": order // 4, "wind": random.choice(list("NESW"), rows)}
    level = np.where(x[:, 0] + x[:, 1] > 0, "high", "low")
    pd.DataFrame(x).add_prefix("x").assign(**others, level=level).to_csv(path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000, help="in the shorter file")
    shorter = parser.parse_args().rows
    say(machine())
    header, cells = ["Peak memory, and time"], {name: [name] for name in PROGRAMS}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "readings.csv"
        for rows in (shorter, 10 * shorter):
            write_readings(path, rows)
            header.append(f"{rows:,} rows ({path.stat().st_size / 1e6:.0f} MB)")
            for name, program in PROGRAMS.items():
                finished = measure([sys.executable, "-c", program, path])
                cells[name].append(f"{finished.peak_mb:,.0f} MB, {finished.wall:.0f} s")
    print_table(header, cells.values())


if __name__ == "__main__":
    main()
