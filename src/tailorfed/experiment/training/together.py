"""Training a method's variants side by side, where rounds are so small that their overhead is their cost.

This only advances the variants' checkpoints. Whatever it leaves undone, each variant then does alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tailorfed.clients.build import has_plain_client
from tailorfed.clients.client_data import PublicRows, hold
from tailorfed.clients.faults import NOT_THE_METHODS
from tailorfed.clients.gradient.client import wave_size
from tailorfed.clients.gradient.side_by_side import SideBySide, differing_settings, float_settings
from tailorfed.clients.wrappers.rare_inputs import without_rare_inputs
from tailorfed.core.capabilities import ChangesModel, capability
from tailorfed.core.plan import Plan
from tailorfed.data.federation import Federation
from tailorfed.engine.rounds import run_rounds
from tailorfed.engine.synchronous import Synchronous
from tailorfed.execute.choice import start_executor
from tailorfed.experiment.settings.settings import Settings
from tailorfed.experiment.training.display import Display
from tailorfed.store.checkpoint import MEMORY_BYTES, Checkpoint
from tailorfed.store.outcomes import load_outcome
from tailorfed.store.run_folder import MethodFolder


@dataclass(frozen=True)
class Entry:
    """One method, ready to train once."""

    plan: Plan
    federation: Federation
    public: PublicRows | None


class _NotCompiledError(Exception):
    pass


def sweeps(entries: Mapping[str, Entry], settings: Settings) -> list[list[str]]:
    """The labels that can train together: one class, settings that differ only in numbers, and one wave for all."""
    alike: dict[tuple[type, str], list[str]] = defaultdict(list)
    if settings.machine.runtime == "local" and settings.machine.executor == "auto":
        for label, entry in entries.items():
            if entry.plan.profiles is not None:  # under a clock, variants need not hear from the same clients
                continue
            method = entry.plan.method
            if method.needs_pooled or not has_plain_client(entry.plan, hold(entry.federation, None)):
                continue  # its rounds, or its worker, are not the ordinary ones
            # A method that builds its own network may build it from any of its settings.
            free = ["lr"] if capability(method, ChangesModel) else float_settings(entry.plan)
            fixed = repr([value if name not in free else float for name, value in vars(method).items()])
            alike[type(method), fixed].append(label)
    found = []
    for labels in alike.values():
        plan = entries[labels[0]].plan
        most = wave_size(plan) // (
            plan.problem.clients if plan.method.trains_unsampled() else plan.sample or plan.problem.clients
        )
        found += [labels[start : start + most] for start in range(0, len(labels), most)] if most > 1 else []
    return [labels for labels in found if len(labels) > 1]


def train_together(members: Sequence[tuple[Entry, MethodFolder]], settings: Settings, display: Display) -> None:
    varied = differing_settings([entry.plan for entry, _ in members])  # of them all, so that rounding stays the same
    by_round = defaultdict(list)  # a kill between two commits leaves variants at different rounds
    for entry, place in members:
        if (outcome := load_outcome(place.outcome)) and outcome.is_final(settings.training.rounds):
            continue
        place.path.mkdir(parents=True, exist_ok=True)
        with closing(Checkpoint(place.checkpoint)) as checkpoint:
            by_round[(checkpoint.progress or {}).get("round", 0)].append((entry, place))
    by_round.pop(settings.training.rounds, None)
    for remaining in by_round.values():
        while remaining and (failed := _advance(remaining, varied, settings, display)) is not None:
            remaining = [member for number, member in enumerate(remaining) if number not in failed]


def _advance(
    members: Sequence[tuple[Entry, MethodFolder]], varied: Sequence[str], settings: Settings, display: Display
) -> set[int] | None:
    """Returns the members to leave out if it stopped early. The others then stand at their last checkpoint."""
    assert settings.evaluation.metric and settings.training.rounds and settings.evaluation.eval_every
    first = members[0][0]
    plans = [entry.plan for entry, _ in members]
    at_fault = set(range(len(members)))
    with ExitStack() as stack:
        executor = stack.enter_context(
            start_executor(settings.machine.executor, settings.machine.device, settings.machine.threads)
        )
        opened = (
            Checkpoint(place.checkpoint, settings.machine.device, MEMORY_BYTES // len(members)) for _, place in members
        )
        checkpoints = [stack.enter_context(closing(checkpoint)) for checkpoint in opened]
        schedules: list[Synchronous] = []
        client_data = hold(first.federation, first.public, settings.machine.device)
        if first.plan.masks_rare_inputs:
            client_data = without_rare_inputs(client_data)
        together = SideBySide(
            plans, client_data, checkpoints, executor, lambda: [own.next_downlink() for own in schedules], varied
        )
        try:
            for plan, runtime, checkpoint in zip(plans, together.runtimes, checkpoints, strict=True):
                schedules.append(
                    Synchronous(plan, first.federation, runtime, checkpoint, settings.evaluation.metric, 1 / len(plans))
                )
            title = f"{len(plans)} variants of {plans[0].method.name}"
            with display.rounds(title, schedules[0].progress.round, settings.training.rounds) as show:

                def after_round(round: int) -> None:
                    if executor.fallbacks:  # alone, with its settings as plain numbers, a variant may well compile
                        raise _NotCompiledError
                    show(round, "")

                run_rounds(schedules, settings.training.rounds, settings.evaluation.eval_every, after_round)
        except NOT_THE_METHODS:
            raise
        except Exception as error:
            client = getattr(error, "client", None)
            return at_fault if client is None else {together.variant_of(client)}
    return None
