"""Publishes what the console and `team status` show beside the curves."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from tailorfed.clients.faults import MethodError
from tailorfed.engine.server import MethodServer
from tailorfed.evaluate.results.groups import GROUP, describe_groups
from tailorfed.evaluate.tallies import tally_scores
from tailorfed.experiment.output.protection_results import protection_so_far
from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.store.codec import encode_arrays
from tailorfed.store.files import write_atomically

COLLABORATION = "collaboration"  # the name of a method's [clients, clients] picture


def publish(team: TrainingTeam, **more: Any) -> None:
    """Stores the team's latest scores, groups, warnings and protections, and `more` on top of them."""
    progress = team.progress
    names = [entry.name for entry in progress.clients]
    maps = {}
    groups = {}
    for label in team.running:
        if (server := progress.run.methods[label].server) is None:
            continue
        with suppress(MethodError):
            pictures = MethodServer(team.plans[label]).pictures(server, team.round)
            if COLLABORATION in pictures:
                maps[label] = pictures[COLLABORATION]
            if GROUP in pictures:
                groups[label] = describe_groups(pictures[GROUP], names).stored()
    if maps:
        write_atomically(team.folder / "collaboration.safetensors", encode_arrays(maps, {"members": names}))
    summary = team.hiding.summary(team.settings)
    shown = {
        "metric": team.metric,
        "val": _validation_scores(team),
        "failed": {label: method.error for label, method in progress.run.methods.items() if method.error},
        "groups": groups,
        "notes": progress.notes,
        "warnings": team.warnings(),
        "protection": protection_so_far(team.settings, team.plans, team.rounds_charged, summary),
    }
    team.home.execute("UPDATE trainings SET glance = ? WHERE team = ?", json.dumps(shown | more), team.id)


def _validation_scores(team: TrainingTeam) -> dict[str, dict[str, float | None]]:
    """Returns the scores that members have sent openly, by member id and then by method."""
    scores: dict[str, dict[str, float | None]] = defaultdict(dict)
    for label, table in team.store.tallies.items():
        if label not in team.running:
            continue
        for entry, tally in zip(team.progress.clients, table.numpy(), strict=False):
            scores[entry.member_id][label] = tally_scores(team.metric, tally, team.schema)[0]
    return scores
