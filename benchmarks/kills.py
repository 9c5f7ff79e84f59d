"""A team whose processes are killed and whose connections are cut, against the same team left in peace.

    python benchmarks/kills.py [--kills 200]

The coordinator and three members are the `tailorfed` command, each in its own process, under the default protections.
`ditto` goes through secure sums, and `fedamp` is open. A victim is killed with SIGKILL at a random moment, and its
command is started again. Meanwhile a relay cuts connections after random numbers of bytes.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from output import machine, print_table, say

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import federations
from federations import Coordinator, assert_same_models, free_port, write_sites
from killing import harass
from support import visits
from wires import Wire

_LAST_ROUNDS = 4  # without kills, so that the team does not end before the last one


def measure(folder: Path, kills: int) -> None:
    files = write_sites(visits(), folder / "sites")
    options = ["--target", "readmitted", "--method", "ditto,fedamp", "--no-baselines", "--model", "mlp:8"]
    rounds = kills // 3 + _LAST_ROUNDS
    options += ["--rounds", rounds, "--quorum", 1, "--patience", 600]
    port = free_port()
    with (
        closing(Wire(port)) as wire,
        closing(Coordinator(folder, "--public-url", f"https://127.0.0.1:{wire.port}", port=port)) as coordinator,
    ):
        started = time.perf_counter()
        calm = coordinator.train("calm", files, *options)
        say(f"Undisturbed, the team took {(calm_seconds := time.perf_counter() - started):.0f} s.")
        coordinator.team("create", "rough", *options)
        joined = coordinator.join_all("rough", files)
        wire.is_flaky = True
        coordinator.start("rough")
        victims = [coordinator.server, *joined.values()]
        died = harass(coordinator, "rough", victims, kills, rounds - _LAST_ROUNDS, longest_pause=calm_seconds / rounds)
        rough = coordinator.finish("rough", joined)
        rough_seconds = time.perf_counter() - started - calm_seconds
        counted = [[step["counted"] for step in coordinator.steps(team)] for team in ("calm", "rough")]

    assert_same_models(rough, calm, tolerance=0)
    for method in ("ditto", "fedamp"):  # the models are of the best round, and the curve shows every later one
        curves = [results["bern"].results["methods"][method]["curve"] for results in (calm, rough)]
        assert curves[0] == curves[1], method
    assert counted[0] == counted[1]
    print(f"{machine()}; load {os.getloadavg()[1]:.0f}", end="\n\n")
    row = [str(rounds), str(died), str(wire.cuts), f"{calm_seconds:.0f}", f"{rough_seconds:.0f}"]
    print_table(["Rounds", "Kills", "Cuts", "Undisturbed, s", "Disturbed, s"], [row])
    print("\nThe weights, every round's validation loss and the updates that counted are the same, bit for bit.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    federations.PATIENCE = 1800
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args().kills)


if __name__ == "__main__":
    main()
