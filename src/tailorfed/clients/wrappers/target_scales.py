"""Clients whose targets lie far from the shared scale learn on their own scale, and answer on the shared one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.clients.client_data import Split
from tailorfed.clients.contract import ClientFactory, ClientSetup, ModelSink, PredictRequest
from tailorfed.clients.data_source import DataSource
from tailorfed.clients.wrappers.base import ClientWrapper
from tailorfed.core.contract.capabilities import ScalesTargets, capability
from tailorfed.core.planning.plan import Plan
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.weights import Weights
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.data.wild_targets import tamed
from tailorfed.models.rescaling import named_target_folder, target_folder

_FAR = 8  # times the shared scale, or as small a part of it
_DOUBT = 6  # over the root of the rows, added to log(_FAR): a few rows of a long tail may lie close together by chance


def target_scale(y: np.ndarray, always: bool = False) -> tuple[float, float]:
    """Returns the shift and the scale for a client's standardized targets: 0 and 1, unless they are far from those."""
    values = tamed(y).astype(np.float64)
    if len(np.unique(values)) < (2 if always else FEWEST_PEOPLE):
        return 0.0, 1.0
    mean = float(values.mean())
    spread = float(values.std())
    is_far = abs(np.log(spread)) > np.log(_FAR) + _DOUBT / np.sqrt(len(y)) or abs(mean) > _FAR
    return (mean, spread) if always or is_far else (0.0, 1.0)


def is_far_from_shared_scale(y: np.ndarray) -> bool:
    """Returns whether one client's training targets need a scale of their own. Classes never do."""
    return y.dtype.kind == "f" and target_scale(y) != (0, 1)


def target_scales(plan: Plan, source: DataSource) -> np.ndarray | None:
    """Returns each client's shift and scale, [clients, 2], or None where no client has a scale of its own.

    A method that declares `scales_targets` gets one for every client.
    """
    declared = capability(plan.method, ScalesTargets)
    always = plan.mixed_scales or (declared is not None and declared.scales_targets)
    if not plan.problem.task.is_least_squares or not (plan.client_scales or always):
        return None
    clients = range(len(source.clients))
    train = source.load(clients).train
    scales = np.array([target_scale(train.of(client).y.numpy(force=True), always) for client in clients])
    return scales if (scales != (0, 1)).any() and all(map(target_folder, plan.models)) else None


class LocalTargetScales(ClientWrapper):
    def __init__(self, setup: ClientSetup, make_inner: ClientFactory, scales: np.ndarray) -> None:
        data = setup.data.load(range(len(scales)))
        scaled = replace(data, train=_scaled(data.train, scales), val=_scaled(data.val, scales))
        super().__init__(setup, make_inner(replace(setup, data=scaled)))
        self._scales = scales
        self._folders = list(map(target_folder, setup.plan.models))

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        if request.sink:
            request = replace(request, sink=self._on_shared_scale(request.sink))
        clients = np.asarray(request.clients, np.int64)
        rescaled = []
        for split, outputs in zip(request.splits, self.inner.predict(request), strict=True):
            by_row = self._scales[clients].repeat(getattr(self.data, split).sizes[clients], axis=0)
            rescaled.append((by_row[:, :1] + by_row[:, 1:] * outputs).astype(outputs.dtype))
        return rescaled

    def _on_shared_scale(self, sink: ModelSink) -> ModelSink:
        def add(client: int, weights: Weights) -> None:
            folder = named_target_folder(weights) or self._folders[self.plan.model_of[client]]
            assert folder
            sink(client, folder.fold(weights, *self._scales[client].tolist()))

        return add


def _scaled(split: Split, scales: np.ndarray) -> Split:
    y = split.examples.y.clone()
    for start, size, (shift, scale) in zip(split.starts, split.sizes, scales.tolist(), strict=True):
        y[start : start + size] = (y[start : start + size].double() - shift) / scale
    return replace(split, examples=Examples(split.examples.x, y))
