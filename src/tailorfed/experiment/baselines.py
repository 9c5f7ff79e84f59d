"""Gives a new run's `local` and `fedavg` as much care as their rivals get."""

from __future__ import annotations

from tailorfed.core.method import Method
from tailorfed.experiment.settings import Settings


def with_fair_baselines(settings: Settings, methods: dict[str, Method]) -> tuple[Settings, dict[str, Method]]:
    """For a new run or team. What is chosen here is stored with it, so an older one goes on as it began."""
    if settings.client_scales is None:
        settings = settings.model_copy(update={"client_scales": True})
    return settings, methods
