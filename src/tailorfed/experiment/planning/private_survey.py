"""Row-level privacy for what a simulation learns of its data before training."""

from __future__ import annotations

from tailorfed.experiment.planning.protecting import check_extra
from tailorfed.experiment.settings.protection_options import DEFAULT_DELTA
from tailorfed.experiment.settings.settings import Settings
from tailorfed.privacy.row_noise import RowNoise, SimulatedSurveyNoise


def survey_noise_of(settings: Settings, seed: int) -> SimulatedSurveyNoise | None:
    """For `Dataset.prepare`. None without row-level privacy."""
    if not (settings.protection.dp_epsilon and settings.protection.dp_level == "row"):
        return None
    check_extra(settings)
    delta = settings.protection.dp_delta or DEFAULT_DELTA
    return SimulatedSurveyNoise(
        RowNoise(settings.protection.dp_epsilon, delta, seed=seed, fewest=settings.data.min_cell)
    )
