"""Row-level privacy for what a simulation learns of its data before training."""

from __future__ import annotations

from tailorfed.experiment.planning.protecting import check_extra
from tailorfed.experiment.settings.protection_options import DEFAULT_DELTA
from tailorfed.experiment.settings.settings import Settings
from tailorfed.privacy.row_noise import RowNoise, SimulatedSurveyNoise


def survey_noise_of(settings: Settings, seed: int) -> SimulatedSurveyNoise | None:
    """Returns the noise for `Dataset.prepare`, or None without row-level privacy."""
    options = settings.protection
    if not options.has_row_privacy:
        return None
    check_extra(settings)
    assert options.dp_epsilon
    delta = options.dp_delta or DEFAULT_DELTA
    return SimulatedSurveyNoise(RowNoise(options.dp_epsilon, delta, seed=seed, fewest=settings.data.min_cell))
