"""Survival: the time to an event, which for some rows is known only to lie after their last follow-up.

The hazard is constant within each interval of a grid that all clients share, so the likelihood is a sum over rows
(Holford, Biometrics, 1980). A network gives one risk score, and its last layer adds the baseline hazard.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tailorfed.errors import InputError
from tailorfed.tasks import survival_targets as targets
from tailorfed.tasks.effects import Effect, Response
from tailorfed.tasks.follow_up import INTERVALS, FollowUp, TimeGrid, time_grid
from tailorfed.tasks.metric import MeanMetric, Metric, group_means
from tailorfed.tasks.survival_metrics import (
    C_INDEX,
    CALIBRATION_ERROR,
    INTEGRATED_BRIER,
    SURVIVAL_DEVIANCE,
    interval_deviances,
)
from tailorfed.tasks.survival_targets import EVENTS, EXPOSURES, LARGEST_LOG_HAZARD
from tailorfed.tasks.task import EVENT, Observed, TargetSummary, Task

if TYPE_CHECKING:
    from torch import Tensor, nn

# Imaginary events, which keep the naive answer of a client without real ones finite
_EVENTS_FOR_LEVEL = 0.5
_EVENTS_FOR_SHAPE = 2.0
_OTHER_NAMES = {"brier": INTEGRATED_BRIER.name, "deviance": SURVIVAL_DEVIANCE.name, "cindex": C_INDEX.name}


class Survival(Task):
    """Predicts when an event happens. The outputs are log hazard ratios against all clients together, by interval."""

    metrics = (C_INDEX, INTEGRATED_BRIER, CALIBRATION_ERROR, SURVIVAL_DEVIANCE)
    roles = (EVENT,)
    target_columns = 2
    largest_lr = 0.1
    stable_step = 1.0
    doubt = 2.0  # the evidence is in the events, which are often too few to tell models apart

    def outputs(self, target: TargetSummary) -> int:
        return INTERVALS

    def last_layer(self) -> nn.Module:
        from tailorfed.tasks.baseline_hazard import BaselineHazard  # readers and reports use this without PyTorch

        return BaselineHazard(INTERVALS)

    def time_grid(self, target: TargetSummary) -> TimeGrid:
        if target.follow_up is not None:
            return time_grid(target.follow_up)
        share = target.beside[EVENT].target_mean if EVENT in target.beside else 0.5
        return time_grid(FollowUp.guessed(target.target_mean, target.target_scale, share))

    def check_values(self, values: np.ndarray, name: str) -> None:
        if negative := int((values < 0).sum()):
            raise InputError(
                f"The time {name!r} is negative in {negative:,} of {len(values):,} rows, and a time to an event cannot "
                "be. Correct them. If a code stands for no value, name it with --missing."
            )

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        times, events = values.T
        self.check_values(times, target.target)
        if not np.isin(events, (0, 1)).all():
            raise InputError(f"The event beside {target.target!r} must be 1 where it happened, and 0 where it did not.")
        if not np.isfinite(target.target_scale):
            raise InputError(f"The times in {target.target!r} are too extreme. Change their unit.")
        return targets.encoded(times, events == 1, self.time_grid(target))

    def blank_targets(self, rows: int) -> np.ndarray:
        return np.zeros((rows, targets.WIDTH), np.float32)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (y[:, EXPOSURES] * outputs.clamp(max=LARGEST_LOG_HAZARD).exp() - y[:, EVENTS] * outputs).sum(dim=1)

    def errors(self, expected: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns the deviance residual in each interval."""
        events = y[:, None, EVENTS]
        hazards = targets.hazard_ratios(expected) * y[:, None, EXPOSURES]
        return np.sign(hazards - events) * np.sqrt(interval_deviances(hazards, events))

    @property
    def loss_metric(self) -> MeanMetric:
        return SURVIVAL_DEVIANCE

    def gain_variances(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """It assumes that events fall as the two models predict.

        A client that happens to see no event would otherwise seem sure that the lower hazards are better.
        """
        expected = (targets.expected_events(outputs, y) + targets.expected_events(baseline, y)) / 2
        return group_means(4 * (expected * (outputs - baseline) ** 2).sum(axis=1), groups, count)

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        events, exposures = np.zeros((2, count, INTERVALS))
        np.add.at(events, groups, y[:, EVENTS])
        np.add.at(exposures, groups, y[:, EXPOSURES])
        level = ((events.sum(axis=1) + _EVENTS_FOR_LEVEL) / (exposures.sum(axis=1) + _EVENTS_FOR_LEVEL))[:, None]
        return np.log(level * (events + _EVENTS_FOR_SHAPE) / (level * exposures + _EVENTS_FOR_SHAPE))

    def metric(self, name: str) -> Metric:
        return super().metric(_OTHER_NAMES.get(name.casefold(), name))

    def default_metric(self, class_rows: np.ndarray | None = None, row_private: bool = False) -> Metric:
        return INTEGRATED_BRIER if row_private else C_INDEX  # no noise can cover one row's effect on a C-index

    def observed(self, y: np.ndarray, target: TargetSummary, outputs: np.ndarray | None = None) -> list[Observed]:
        """Censored rows would bias curves of predicted against observed values, so there are no predictions here."""
        times, events = self.observed_columns(y, target, ()).values()
        return [
            Observed(target.target, times, mean=target.target_mean, scale=target.target_scale),
            Observed(_event_name(target), events, classes=("no", "yes")),
        ]

    def observed_columns(self, y: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        grid = self.time_grid(target)
        times = y[:, targets.TIME].astype(np.float64) * grid.horizon
        return {"observed": np.rint(times) if grid.is_whole else times, EVENT: y[:, targets.EVENT].astype(np.int64)}

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        def response(y: np.ndarray) -> Response:
            return Response(y[:, targets.EVENT], exposure=y[:, targets.TIME])

        return (Effect("hazard ratio", repr(_event_name(target)), "hazard", targets.risk_scores, response),)

    def explained(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        return self.decode(outputs, target)[:, :1]

    def describe_explained(self, target: TargetSummary) -> str:
        return f"the log hazard ratio of {_event_name(target)!r}"

    def describe_naive(self, metric: Metric) -> str:
        return "own survival curve"

    def describe_proper_metric(self) -> str:
        return "the likelihood of the times and events"

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        """Returns the log hazard ratio against all clients together, and then the survival to each interval's end."""
        import torch

        ratios = outputs.clamp(-LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD).exp()
        hazards = ratios * outputs.new_tensor(self.time_grid(target).hazards.tolist())
        return torch.cat([ratios.mean(dim=1, keepdim=True).log(), (-hazards.cumsum(dim=1)).exp()], dim=1)


def _event_name(target: TargetSummary) -> str:
    return target.beside[EVENT].target if EVENT in target.beside else EVENT


SURVIVAL: Task = Survival()
