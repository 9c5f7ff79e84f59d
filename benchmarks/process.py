"""Running a command for its wall time and peak memory.

A child's peak memory starts from its parent's, so the command is started by this file run as a small program.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Finished:
    wall: float
    peak_mb: float
    stdout: str


def measure(command: Sequence[object], *, many_processes: bool = False) -> Finished:
    """With `many_processes`, memory is that of the command and its descendants together, sampled (Linux only)."""
    words = [str(word) for word in command]
    launcher = [sys.executable, "-S", __file__, "tree" if many_processes else "single"]
    done = subprocess.run([*launcher, *words], capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed(f"{' '.join(words)} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    stdout, _, figures = done.stdout.rstrip().rpartition("\n")
    return Finished(*json.loads(figures), stdout)


def start_afresh() -> None:
    """A prelude that turns a forked `tailorfed` into a new process, whose memory is all its own."""
    os.execv(sys.executable, [sys.executable, "-m", "tailorfed", *sys.argv[1:]])


def memory_mb(pid: int) -> float:
    """A running process's peak resident memory, mapped files included (Linux only)."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """A running process's time on a processor so far (Linux only)."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _tree_bytes(pid: int) -> int:
    """Proportional set sizes, which count pages that processes share once."""
    folder, total = Path(f"/proc/{pid}"), 0
    with contextlib.suppress(OSError, IndexError):  # it may end at any moment
        total += 1024 * int((folder / "smaps_rollup").read_text().partition("\nPss:")[2].split()[0])
        for children in folder.glob("task/*/children"):
            total += sum(_tree_bytes(int(child)) for child in children.read_text().split())
    return total


def _launch(mode: str, *command: str) -> int:
    started = time.perf_counter()
    pid, samples = os.posix_spawn(command[0], command, os.environ), [0]

    def sample() -> None:
        while True:
            time.sleep(2)
            samples.append(_tree_bytes(pid))

    if mode == "tree":
        threading.Thread(target=sample, daemon=True).start()
    _, status, usage = os.wait4(pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print("\n" + json.dumps([time.perf_counter() - started, max(peak, *samples) / 1e6]))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_launch(*sys.argv[1:]))
