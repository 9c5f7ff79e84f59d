"""What hiding the updates costs a real team of 20 members with a million weights.

    python benchmarks/hidden_sums.py [--repeats 3]

The figures are processor seconds a round, of the real processes on loopback, TLS and disk included. Teams with and
without hiding take turns. Linux only.
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np
from network import team_of
from output import machine, print_table, say

from tailorfed.core.protection import Protection
from tailorfed.privacy.secure_sum import Masker, routed, to_words, unmasked

MEMBERS, MODEL, WEIGHTS = 20, "mlp:1000,977", 1_000_933
WARM_ROUNDS, ROUNDS = 1, 3
KINDS = {"Open": [], "`--secure-sum`": ["--secure-sum"], "`--encrypt`": ["--encrypt"]}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    costs: dict[str, list[tuple[float, float, float]]] = {kind: [] for kind in KINDS}
    for _ in range(parser.parse_args().repeats):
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


if __name__ == "__main__":
    main()
