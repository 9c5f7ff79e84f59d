"""From a stream's settings to what it trains, in a simulation or for a team's member."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tailorfed.core.architecture import Architecture
from tailorfed.core.method import Method
from tailorfed.core.plan import Plan
from tailorfed.data.schema import Schema
from tailorfed.data.streams.timeline import Timeline
from tailorfed.errors import InputError
from tailorfed.experiment.planning import method_list as method_list
from tailorfed.experiment.streams.settings import StreamSettings
from tailorfed.methods import FedAvg, Local
from tailorfed.streams.concepts import DriftMonitor
from tailorfed.streams.detectors.detector import FEWEST_ROWS, DetectorSettings
from tailorfed.streams.detectors.errors import check_river
from tailorfed.streams.plan import StreamPlan
from tailorfed.streams.remedies import registry as choice
from tailorfed.streams.remedies.remedy import Remedy
from tailorfed.streams.scores import METRICS

NAIVE = "naive"
FROZEN = "frozen"
_DEFAULT_METHODS = ("fedavg", "ditto")
WARM_UP = 100
_LONG_WARM_UP = 1000
_LONG_STREAM = 10_000


class Choice(NamedTuple):
    method: Method
    remedies: tuple[Remedy, ...] = ()
    is_frozen: bool = False
    looks_back: bool = False


def choose_methods(
    methods: Any, changes: Mapping[str, Any], stream: StreamSettings
) -> tuple[list[Method], StreamSettings]:
    """The methods, and the stream's settings with what `changes` says of its remedies."""
    if methods is None:
        methods = [*_DEFAULT_METHODS, *([] if stream.remedy else ["feddrift"])]
    if not (chosen := method_list.make_methods(methods)):
        raise InputError("There is no method to train. Name one with --method.")
    if not isinstance(changes, Mapping):
        raise InputError(f"set takes a dict such as {{'replay.memory': 100}}, not {changes!r}.")
    stream, changes = tune_remedies(stream, changes)
    return method_list.apply_settings(chosen, changes), stream


def tune_remedies(stream: StreamSettings, changes: Mapping[str, Any]) -> tuple[StreamSettings, dict[str, Any]]:
    """Takes from `--set` what is for a remedy, and returns the rest."""
    used = {part.strip() for spec in stream.remedy or [choice.DEFAULT] for part in spec.split("+")}
    tuned: dict[str, dict[str, Any]] = {}
    left = {}
    for key, value in changes.items():
        name, _, setting = key.rpartition(".")
        values = value if isinstance(value, list) else [value]
        if name not in choice.REMEDIES:
            left[key] = value
        elif name not in used or len(values) != 1:
            raise InputError(f"--set {key} tunes a remedy, so it needs --remedy {name} and takes one value.")
        else:
            tuned.setdefault(name, {})[setting.replace("-", "_")] = values[0]
    made = [remedy for spec in stream.remedy or [choice.DEFAULT] for remedy in choice.make_remedies(spec, tuned)]
    return stream.model_copy(update={"remedy_settings": {remedy.name: vars(remedy) for remedy in made}}), left


def choices(methods: Mapping[str, Method], stream: StreamSettings, baselines: bool) -> dict[str, Choice]:
    """Each method with each remedy. Where there are several remedies, a label names both."""
    chosen = {}
    for label, method in methods.items():
        specs = stream.remedy or [choice.NONE if choice.follows_drift(method) else choice.DEFAULT]
        for spec in specs:
            remedies = choice.remedies_for(method, choice.make_remedies(spec, stream.remedy_settings))
            needs_changes = [own.name for own in remedies if own.needs_changes]
            if needs_changes and stream.detect == "none" and not stream.changes:
                raise InputError(
                    f"{needs_changes[0]} acts when a concept ends, and nothing would say when. Give --changes, or "
                    "leave out --detect none."
                )
            own = Choice(method, remedies, looks_back=bool(needs_changes) and not stream.changes)
            chosen[label if len(specs) == 1 or spec == choice.NONE else f"{label}+{spec}"] = own
    if not baselines:
        return chosen
    return {"local": Choice(Local()), NAIVE: Choice(FedAvg()), FROZEN: Choice(FedAvg(), is_frozen=True)} | chosen


def make_course(chosen: Choice, plan: Plan, model: Architecture, metric: str) -> StreamPlan:
    """`model` is the user's."""
    if metric not in METRICS:
        raise InputError(f"A stream sums a score row by row, and {metric} is none. Use {', '.join(METRICS)}.")
    choice.check_acts(plan, chosen.remedies, model)
    stream_plan = StreamPlan(plan, chosen.remedies, plan.models[0], metric, chosen.is_frozen, chosen.looks_back)
    return (
        replace(stream_plan, plan=replace(plan, models=(stream_plan.by_task.extended(model),)))
        if stream_plan.by_task
        else stream_plan
    )


def can_stream(plan: Plan | None) -> bool:
    """For the catalogue. `plan` is None where the method cannot train at all."""
    if plan is None:
        return False
    try:
        choice.check_acts(plan, choice.remedies_for(plan.method, ()), plan.models[0])
    except InputError:
        return False
    return True


def make_lookout(stream: StreamSettings, schema: Schema, seed: int) -> DriftMonitor:
    errors = stream.error_detector if stream.detect in ("both", "errors") else None
    if errors:
        check_river()
    detectors = DetectorSettings(stream.detect != "errors", errors, len(schema.classes), seed)
    return DriftMonitor(None if stream.detect == "none" else detectors, stream.probes, not stream.changes)


def change_times(stream: StreamSettings, is_dated: bool) -> list[float]:
    def parsed(text: str) -> float:
        if not is_dated:
            return float(text)
        when = datetime.datetime.fromisoformat(text)
        return when.replace(tzinfo=when.tzinfo or datetime.UTC).timestamp()

    try:
        return sorted(set(np.asarray_chkfinite(list(map(parsed, stream.changes))).tolist()))
    except ValueError:
        form = "dates such as 2024-03-01" if is_dated else "numbers"
        raise InputError(f"--changes {','.join(stream.changes)} cannot be read. Give {form}, as --time has.") from None


def settle_warm_up(stream: StreamSettings, timeline: Timeline) -> tuple[StreamSettings, np.ndarray]:
    """With how many rows each client has when the warm-up's last round ends."""
    longest = int(timeline.sizes.max())
    warm_up = stream.warm_up or (WARM_UP if longest < _LONG_STREAM else _LONG_WARM_UP)
    done = np.zeros_like(timeline.sizes)
    while done.max() < min(warm_up, longest):
        done = timeline.cut(done, stream.period)
    if done.max() == longest or (stream.detect != "none" and longest < FEWEST_ROWS):
        raise InputError(
            f"The stream is too short to judge: its longest client has {longest:,} rows. The first {warm_up:,} are the "
            f"warm-up, a round of {stream.period:,} must follow, and an alarm takes {FEWEST_ROWS}. Add rows, or use "
            "`tailorfed run --time`."
        )
    return stream.model_copy(update={"warm_up": warm_up}), done
