"""Tables go to standard output, and progress to standard error."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def machine() -> str:
    processor, cpuinfo = platform.processor(), Path("/proc/cpuinfo")
    if cpuinfo.exists():
        names = (line.partition(":")[2].strip() for line in cpuinfo.read_text().splitlines() if "model name" in line)
        processor = next(names, processor)
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}, PyTorch {version('torch')}"


def chosen(only: str | None, names: Sequence[str]) -> list[str]:
    """The names that `--only` picks."""
    picked = only.split(",") if only else list(names)
    for name in picked:
        if name not in names:
            raise SystemExit(f"There is no benchmark {name!r}. Choose from {', '.join(names)}.")
    return picked
