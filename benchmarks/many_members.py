"""A large team on one coordinator, under the default protections: time, processor time and memory.

    python benchmarks/many_members.py [--members 1000] [--sample 50] [--rounds 10] [--processes 4]

The coordinator is `tailorfed serve`. Each member runs all that `tailorfed join` does, with its own file, folder and
connections, but as a thread. The threads of one process take turns to compute. Linux only.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from output import machine, print_table, say
from process import cpu_seconds, memory_mb, start_afresh

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import federations
from federations import Coordinator

from tailorfed.network.coordinator.records.teams import OVER
from tailorfed.network.credentials import Invitation
from tailorfed.network.link import Link
from tailorfed.network.member.joining import join
from tailorfed.network.member.policy import Consent
from tailorfed.network.member.setup import Choices

ROWS = 60


def run_members(invitations: dict[str, str], folder: Path) -> None:
    """Without turns, hundreds of busy threads would keep each other's heartbeats from being sent."""
    log = os.open(folder / f"members-{os.getpid()}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 2)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.nice(10)  # or the coordinator's few threads would hardly ever run
    turn = threading.Lock()
    has_joined = {name: threading.Event() for name in invitations}
    send = Link.send

    def send_out_of_turn(link: Link, method: str, path: str, *given: Any, **options: Any) -> Any:
        if "/orders/next" in path:
            has_joined[threading.current_thread().name].set()
        turn.release()
        try:
            return send(link, method, path, *given, **options)
        finally:
            turn.acquire()

    def member(name: str) -> None:
        choices = Choices(folder / f"{name}.csv", executor="reference", threads=1)
        with turn:
            join(
                Invitation.parse(invitations[name]),
                choices,
                folder / "members" / name,
                Consent(lambda: True),
                lambda _: None,
            )

    Link.send = send_out_of_turn
    threads = [threading.Thread(target=member, args=(name,), name=name) for name in invitations]
    for thread in threads:
        thread.start()
        has_joined[thread.name].wait()
    for thread in threads:
        thread.join()
    (folder / f"{os.getpid()}.seconds").write_text(str(time.process_time()))


def write_sites(names: list[str], folder: Path) -> None:
    chance = np.random.default_rng(0)
    for name in names:
        x = chance.normal(size=(ROWS, 4))
        y = x[:, 0] - x[:, 1] + chance.normal(size=ROWS) > 0
        rows = np.column_stack([x, y])
        np.savetxt(folder / f"{name}.csv", rows, "%.2f,%.2f,%.2f,%.2f,%d", header="a,b,c,d,outcome", comments="")


class Stages:
    """Times one stage of the team after another."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.rows: list[list[str]] = []
        self._coordinator = coordinator
        self._since = time.perf_counter()
        self._cpu = cpu_seconds(coordinator.server.pid)

    def time(self, name: str, is_over: Callable[[], object]) -> None:
        server = self._coordinator.server
        while not is_over():
            if not server.is_running or self._coordinator.home.execute("SELECT error FROM teams").fetchone()[0]:
                raise SystemExit(self._coordinator.outputs())
            time.sleep(0.5)
        now, cpu = time.perf_counter(), cpu_seconds(server.pid)
        self.rows.append([name, f"{now - self._since:.0f}", f"{cpu - self._cpu:.0f}", f"{memory_mb(server.pid):,.0f}"])
        self._since, self._cpu = now, cpu
        say(", ".join(self.rows[-1]))


def measure(folder: Path, members: int, sample: int, rounds: int, processes: int) -> None:
    names = [f"site{number}" for number in range(members)]
    write_sites(names, folder)
    with closing(Coordinator(folder, prelude=start_afresh)) as coordinator:

        def value(query: str) -> Any:
            return coordinator.home.execute(query).fetchone()[0]

        task = ["--target", "outcome", "--method", "ditto", "--no-baselines", "--model", "linear"]
        task += ["--patience", "600"]  # the members wait for each other's processor
        coordinator.team("create", "t", *task, "--sample", sample, "--rounds", rounds)
        invitations = {name: coordinator.invite("t", name) for name in names}
        shares = [{name: invitations[name] for name in names[first::processes]} for first in range(processes)]
        forks = multiprocessing.get_context("forkserver")
        workers = [forks.Process(target=run_members, args=(share, folder), daemon=True) for share in shares]
        stages = Stages(coordinator)
        for worker in workers:
            worker.start()
        stages.time("Joining", lambda: value("SELECT count(*) FROM facts WHERE name LIKE 'introduction %'") == members)
        coordinator.start("t")
        stages.time("Agreeing on the columns, and round 1", lambda: coordinator.steps("t"))
        stages.time(f"The other {rounds - 1} rounds", lambda: value("SELECT round FROM trainings") == rounds)
        stages.time("The last round's validation", lambda: value("SELECT state FROM teams") != "running")
        stages.time("Test scores, models and reports", lambda: value("SELECT state FROM teams") in OVER)
        for worker in workers:
            worker.join()
        status = coordinator.status("t")
        steps = coordinator.steps("t")

    print(f"{machine()}; load {os.getloadavg()[1]:.0f}", end="\n\n")
    print_table(["Stage", "Wall, s", "Coordinator's CPU, s", "Its peak MB so far"], stages.rows)
    print(f"\nUpdates in each round's secure sum: {[len(step['counted']['ditto']) for step in steps[:rounds]]}")
    print(f"Validation scores: {[step['points']['ditto']['val'] for step in steps if step['points']]}")
    print(f"Members with models and results: {len(list(folder.glob('members/*/results.json')))}")
    print(f"All members' CPU: {sum(float(path.read_text()) for path in folder.glob('*.seconds')):.0f} s")
    print(f"Protections: {[entry['name'] for entry in status['protections']]}")
    print(f"Notes and warnings: {[*status['notes'], *status['warnings']]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"members": 1000, "sample": 50, "rounds": 10, "processes": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    federations.PATIENCE = 1800
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
