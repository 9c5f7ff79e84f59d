"""What hiding costs real teams on loopback, TLS and disk included. Teams with and without it take turns.

    python benchmarks/hidden_sums.py --data DIR    # the defaults on real tables: time and traffic
    python benchmarks/hidden_sums.py               # 20 members with a million weights: processor time; Linux only

DIR has the folders heart-disease, rand-health and hotel-rates.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from network import OPEN, team_of
from output import chosen, machine, print_table, say

# isort: split
from federations import HEART_COLUMNS, Coordinator, free_port, write_sites
from wires import Wire

from tailorfed.core.planning.protection import Protection
from tailorfed.privacy.secure_sum import Masker, routed, to_words, unmasked

MEMBERS, MODEL, WEIGHTS = 20, "mlp:1000,977", 1_000_933
WARM_ROUNDS, ROUNDS = 1, 3
KINDS = {"Open": [OPEN], "`--secure-sum`": ["--secure-sum"], "`--encrypt`": ["--encrypt"]}
# By name: the column of the members, if they share one file, and the task.
TABLES = {
    "heart-disease": (None, ["--names", HEART_COLUMNS, "--target", "num>0"]),
    "rand-health": ("site", ["--target", "mdvis"]),
    "hotel-rates": ("market_segment", ["--target", "avg_price_per_room"]),
}


def member_files(source: Path, column: str | None, folder: Path) -> dict[str, Path]:
    if column is None:
        return {path.name.split(".")[1]: path for path in sorted(source.glob("processed.*.data"))}
    (path,) = source.glob("*.csv*")
    return write_sites(pd.read_csv(path, dtype=str, keep_default_na=False), folder, column)


def team_costs(files: dict[str, Path], options: list[object]) -> list[float]:
    """A member's MB to the end of the first round. Then, of a later round: seconds, and a member's MB up and down."""
    port = free_port()
    wire = Wire(port)
    with tempfile.TemporaryDirectory() as folder:
        coordinator = Coordinator(Path(folder), "--public-url", f"https://127.0.0.1:{wire.port}", port=port)
        coordinator.executor = "auto"
        try:
            coordinator.train("t", files, *options)
            ends = [step["time"] for step in coordinator.steps("t")]
        finally:
            coordinator.close()
            wire.close()
    when, is_up, size = np.array(wire.passed).T
    size /= 1e6 * len(files)
    rounds = len(ends) - 3  # the first two compile and search, and the last only scores
    during = (ends[1] < when) & (when <= ends[-2])
    up, down = (size[during & (is_up == way)].sum() / rounds for way in (1, 0))
    return [size[when <= ends[0]].sum(), (ends[-2] - ends[1]) / rounds, up, down]


def on_tables(data: Path, names: list[str], methods: list[str], rounds: int, repeats: int) -> None:
    rows = []
    for name in names:
        column, task = TABLES[name]
        with tempfile.TemporaryDirectory() as folder:
            files = member_files(data / name, column, Path(folder))
            for method in methods:
                options = [*task, "--method", method, "--rounds", rounds, "--patience", 600]
                pairs = [[team_costs(files, [*options, *own]) for own in ([OPEN], [])] for _ in range(repeats)]
                shown, hidden = np.median(pairs, axis=0)
                cells = [f"{own:.3g} ({own / other:.2f}x)" for own, other in zip(hidden, shown, strict=True)]
                rows.append([name, str(len(files)), method, *cells, f"{1000 * (hidden[1] - shown[1]):+.0f}"])
                say(" | ".join(rows[-1]))
    print(f"{machine()}. The defaults, and their ratio to {OPEN}. Traffic is one member's.", end="\n\n")
    costs = ["To the end of round 1, MB", "A later round, s", "Up, MB", "Down, MB", "Added, ms"]
    print_table(["Table", "Members", "Method", *costs], rows)


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def round_costs(options: list[str]) -> tuple[float, float, float]:
    """The coordinator's seconds, a member's, and a member's upload in MB."""
    with team_of(MEMBERS, rows=20) as (coordinator, files):
        task = ["--method", "fedavg", "--no-baselines", "--model", MODEL, "--rounds", 100, "--patience", 600]
        coordinator.team("create", "t", *task, *options)
        processes = [coordinator.server, *coordinator.join_all("t", files).values()]
        coordinator.start("t")
        used = []
        for round in (WARM_ROUNDS, WARM_ROUNDS + ROUNDS):
            coordinator.reach("t", round)
            used.append(np.array([processor_seconds(process.pid) for process in processes]))
        assert [len(step["counted"]["fedavg"]) for step in coordinator.steps("t")] == [MEMBERS] * round
        (progress,) = coordinator.home.execute("SELECT json_extract(content, '$.tracks.fedavg.bytes_up') FROM progress")
        seconds = (used[1] - used[0]) / ROUNDS
        return seconds[0], seconds[1:].mean(), progress[0] / round / MEMBERS / 1e6


def recovery_seconds(dropped: int) -> float:
    """The coordinator's, to take the masks off when so many have shared and then left."""
    rules, words = Protection("secure-sum"), to_words(np.zeros(WEIGHTS))
    members = dict(enumerate(Masker(rules) for _ in range(MEMBERS)))
    roster = {seat: member.public for seat, member in members.items()}
    received = routed({seat: member.share(roster) for seat, member in members.items()})
    survivors = range(dropped, MEMBERS)
    total = sum(members[seat].mask(received[seat], words) for seat in survivors)
    given = {seat: members[seat].unmask(survivors) for seat in survivors}
    started = time.process_time()
    assert not unmasked(rules, roster, survivors, total, given).any()
    return time.process_time() - started


def on_a_large_model(repeats: int) -> None:
    costs: dict[str, list[tuple[float, float, float]]] = {kind: [] for kind in KINDS}
    for _ in range(repeats):
        for kind, options in KINDS.items():
            costs[kind].append(round_costs(options))
            say(f"{kind}: {np.round(costs[kind][-1], 2)}")
    medians = {kind: np.median(own, axis=0) for kind, own in costs.items()}
    rows = [
        [kind, *(f"{own[side]:.2f} ({own[side] - medians['Open'][side]:+.2f})" for side in (0, 1)), f"{own[2]:.0f}"]
        for kind, own in medians.items()
    ]
    print(machine(), end="\n\n")
    print_table(["Updates", "Coordinator, s (added)", "A member, s (added)", "Upload, MB"], rows)
    none, some = (statistics.median(recovery_seconds(dropped) for _ in range(3)) for dropped in (0, 6))
    print(f"\nTaking the masks off takes the coordinator {none:.2f} s, and {some:.2f} s if 6 members have left.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--only", help=f"some of {','.join(TABLES)}")
    parser.add_argument("--methods", default="auto,ditto")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if given.data is None:
        on_a_large_model(given.repeats)
    else:
        on_tables(given.data, chosen(given.only, list(TABLES)), given.methods.split(","), given.rounds, given.repeats)


if __name__ == "__main__":
    main()
