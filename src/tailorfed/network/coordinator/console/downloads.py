"""Serves a training's report and results as files to save."""

import re

from fastapi.responses import FileResponse

from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.teams import Team
from tailorfed.network.coordinator.records.trainings import training_folder, training_numbered


def download(home: Home, team: Team, name: str, number: int | None = None) -> FileResponse:
    """Returns a file of that training, or of the latest. In place, its scripts would run with the console's rights."""
    training = training_numbered(home, team, number or team.training)
    path = training_folder(home, team, training.number) / name
    if training.state == "deleted":
        raise NotFoundError(f"Training {training.number} of {team.name} has been deleted.")
    if training.state == "waiting" or not path.is_file():
        raise NotFoundError(f"Training {training.number} of {team.name} has no {name}. It is written at the end.")
    words = "-".join(re.findall(r"\w+", team.name))[:60] or f"team-{team.id}"
    return FileResponse(path, filename=f"{words}-training-{training.number}-{name}")
