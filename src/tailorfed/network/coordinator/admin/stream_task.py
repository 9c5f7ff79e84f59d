"""What a team that follows a stream can and cannot be asked for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tailorfed.core.method import Method
from tailorfed.data.options import flag
from tailorfed.errors import InputError
from tailorfed.experiment.streams import planning
from tailorfed.experiment.streams.settings import DEFAULT_EPOCHS, OF_A_RUN
from tailorfed.network.task import OPEN_ENDED, TeamTask
from tailorfed.streams.remedies.tasks import TaskRemedy
from tailorfed.streams.scores import METRICS

_OF_ROUNDS = {"rounds", "deadline", "quorum"}
_OF_SPLITS = {"split_column", "test_share", "val_share", "window"}


def as_stream(task: TeamTask, changes: Mapping[str, Any]) -> tuple[TeamTask, Mapping[str, Any]]:
    """With a stream's defaults settled. Returns what is left of `--set` for the methods."""
    if (stream := task.stream_settings()) is None:
        return task, changes
    if "time" not in task.data:
        raise InputError("A stream needs each row's time. Name its column with --time.")
    for name in (task.training.keys() - OF_A_RUN - _OF_ROUNDS) | (task.data.keys() & _OF_SPLITS):
        raise InputError(f"{flag(name)} does not apply to a stream. Leave it out.")
    if task.training.get("metric", METRICS[0]) not in METRICS:
        raise InputError(f"A stream sums a score row by row. For --metric use {', '.join(METRICS)}.")
    if len(stream.remedy) > 1 or stream.changes:
        raise InputError("A team has one --remedy, and its concepts end at its members' alarms, not at --changes.")
    stream, changes = planning.tune_remedies(
        stream.model_copy(update={"warm_up": stream.warm_up or planning.WARM_UP}), changes
    )
    defaults = {"rounds": OPEN_ENDED} | ({} if "steps" in task.training else {"epochs": DEFAULT_EPOCHS})
    return task.model_copy(
        update={"stream": stream.model_dump(mode="json"), "training": defaults | task.training}
    ), changes


def check_stream_methods(task: TeamTask, methods: Mapping[str, Method]) -> None:
    if (stream := task.stream_settings()) is None:
        return
    for chosen in planning.choices(methods, stream, baselines=False).values():
        for remedy in [remedy for remedy in chosen.remedies if isinstance(remedy, TaskRemedy)]:
            raise InputError(
                f"{remedy.name} needs all clients to end a task in the same round, which only a simulation arranges. "
                "Use replay, clear, generative, ewc or online-ewc."
            )
