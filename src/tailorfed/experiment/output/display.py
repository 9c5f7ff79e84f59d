"""What a run says while it works, on standard error."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tailorfed.report.wording import visible

_LOG_SECONDS = 10  # between lines, where there is no terminal to draw a bar on


class Display:
    """Prints notes, warnings and progress, unless it is `quiet`."""

    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, notes: Iterable[str]) -> None:
        for note in notes:
            self._console.print(visible(note))

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self._console.print(f"Warning: {visible(warning)}", style="yellow")

    @contextmanager
    def rounds(self, title: str, done: int, total: int, unit: str = "round") -> Iterator[Callable[[int, str], None]]:
        """Yields a function to call with each finished round and a few words on it."""
        if not self._console.is_terminal or self._console.quiet:
            yield self._logger(title, total, unit)
            return
        name, status = (
            TextColumn(text, markup=False) for text in ("{task.description}", "left  {task.fields[status]}")
        )
        columns = (name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), status)
        with Progress(*columns, console=self._console, transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(title, total=total, completed=done, status="")
            yield lambda round, words: bar.update(task, completed=round, status=words)

    def _logger(self, title: str, total: int, unit: str) -> Callable[[int, str], None]:
        last = time.monotonic()
        first: tuple[int, float] | None = None  # the pace counts from its end, since it may compile or search

        def log(round: int, words: str) -> None:
            nonlocal first, last
            now = time.monotonic()
            if first is None:
                first = (round, now)
            if now - last < _LOG_SECONDS:
                return
            last = now
            line = f"{title}: {unit} {round} of {total}"
            if round > first[0]:
                line += f", about {(now - first[1]) / (round - first[0]) * (total - round):.0f} s left"
            self.say([f"{line}. {words}".strip()])

        return log
