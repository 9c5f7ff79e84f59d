"""Takes up a training in a home that was restored from a backup, whose members may have trained further."""

from __future__ import annotations

from tailorfed.network.coordinator.backup import RESTORED
from tailorfed.network.coordinator.records.teams import move
from tailorfed.network.coordinator.training.store import tensors_path
from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.network.rollback import first_step_of


def go_on_after_restore(team: TrainingTeam) -> None:
    """Jumps past every step that the lost home can have taken, which also tells the members of the restore.

    They have kept their states of the backup's moment, so the lost rounds are played again.
    """
    progress = team.progress
    marker = tensors_path(team.folder, progress.step).with_name(RESTORED)
    if progress.stage == "prepare" or not marker.exists():
        return
    first_step = first_step_of(int(marker.read_text()))
    if progress.step >= first_step:
        return
    if progress.stage == "train" and (reason := _why_not_again(team)):
        progress.has_lost_rounds = True
        progress.warnings.append(
            f"Training ended at round {team.round}, where it was restored from a backup. The rounds since then are "
            f"not played again, because {reason}."
        )
        move(team.home, team.id, ["running", "paused"], "stopping", "coordinator")
    progress.step = first_step
    progress.jobs = {}
    progress.scoring = None
    team.commit()


def _why_not_again(team: TrainingTeam) -> str | None:
    protection = team.settings.protection
    if protection.dp_epsilon:
        return "they may have spent the privacy budget, all of which now counts as spent"
    if protection.encrypt:
        return "two sums of one round could show members each other's updates"
    if team.is_stream:
        return "two sums over nearly the same rows could show the other rows"
    return None
