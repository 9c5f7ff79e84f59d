"""Settles the training defaults that follow from the members' data, such as the step size."""

from __future__ import annotations

import secrets
from contextlib import suppress
from functools import partial

import numpy as np

from tailorfed.core.planning.quorum import replies_needed
from tailorfed.experiment.planning.defaults import settle_from_sums
from tailorfed.experiment.settings.input_sizes import SIZE_SUMS, InputSizes
from tailorfed.network.coordinator.founding.full_sums import FullSums, MemberLost
from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.network.task_code import SETTLED
from tailorfed.network.transport.gathering import POLL_SECONDS
from tailorfed.network.wording import cannot_hide


def settle_defaults(team: TrainingTeam) -> None:
    """Adds the defaults to the team's agreed settings, and plans its methods with them."""
    totals = team.progress.totals
    class_rows = None
    if totals is not None and totals.class_rows is not None and not team.is_stream:
        class_rows = np.array(totals.class_rows)
    methods = [plan.method for plan in team.plans.values()]
    settings = settle_from_sums(team.task.settings(), team.schema.task, _input_sizes(team), methods, class_rows)
    settled = settings.flat(include=set(SETTLED), exclude_none=True)
    agreed = team.agreed.model_copy(update={"settled": settled})
    with team.home.transaction():
        team.home.execute("UPDATE charters SET content = ? WHERE team = ?", agreed.model_dump_json(), team.id)
        team.home.execute("UPDATE trainings SET rounds = ? WHERE team = ?", settled["rounds"], team.id)
    team.read_settings()
    team.make_plans()
    if settings.protection.dp_epsilon and settings.scheduling.sample:
        team.progress.sampling_secret = secrets.token_hex(32)


def _input_sizes(team: TrainingTeam) -> InputSizes:
    """Sums the sizes of the members' inputs. They answer once they have encoded their rows and built the model."""

    def needed(fewest: int, asked: int) -> int:
        return max(replies_needed(team.settings.scheduling.quorum, asked), min(fewest, asked))

    while True:
        team.registry.check()
        team.registry.update_clients(team.progress)
        fewest = team.fewest_members if team.hiding.summaries else 1
        member_ids = [entry.member_id for entry in team.progress.clients if entry.belongs]
        if len(member_ids) < fewest:
            team.task_queue.set_hold_up(cannot_hide(len(member_ids), fewest))
            team.task_queue.answered()
            team.task_queue.wait(POLL_SECONDS)
            continue
        sums = FullSums(team.task_queue, team.registry, team.progress.step, member_ids, partial(needed, fewest))
        with suppress(MemberLost):
            if len(sums.member_ids) >= fewest:
                return InputSizes(sums.total("prepare", SIZE_SUMS, wide=True))
