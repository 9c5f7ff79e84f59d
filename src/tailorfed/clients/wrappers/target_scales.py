"""Clients whose targets lie far from the shared scale learn on their own scale, and answer on the shared one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailorfed.clients.client_data import ClientData, Split
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.passing import MakeWorker, PassingOn
from tailorfed.core.batch import Examples
from tailorfed.core.plan import Plan
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.data.wild_targets import tamed
from tailorfed.execute.job import Executor
from tailorfed.methods.local import Local
from tailorfed.models.rescaling import target_folder

_FAR = 8  # times the shared scale, or as small a part of it
_DOUBT = 6  # over the root of the rows, added to log(_FAR): a few rows of a long tail may lie close together by chance


def own_scale(y: np.ndarray, always: bool = False) -> tuple[float, float]:
    """The shift and the scale for a client's standardized targets: 0 and 1, unless they are far from those."""
    values = tamed(y).astype(np.float64)
    if len(np.unique(values)) < (2 if always else FEWEST_PEOPLE):
        return 0.0, 1.0
    mean = float(values.mean())
    spread = float(values.std())
    is_far = abs(np.log(spread)) > np.log(_FAR) + _DOUBT / np.sqrt(len(y)) or abs(mean) > _FAR
    return (mean, spread) if always or is_far else (0.0, 1.0)


def is_far_from_shared_scale(y: np.ndarray) -> bool:
    """For one client's training targets. Classes never are."""
    return y.dtype.kind == "f" and own_scale(y) != (0, 1)


def own_scales(plan: Plan, train: Split) -> np.ndarray | None:
    """[clients, 2], or None where no client has a scale of its own."""
    always = plan.mixed_scales or (isinstance(plan.method, Local) and bool(plan.method.own_scaling))
    if plan.problem.task != "regression" or not (plan.client_scales or always):
        return None
    scales = np.array([own_scale(train.of(client).y.numpy(force=True), always) for client in range(len(train.sizes))])
    return scales if (scales != (0, 1)).any() and all(map(target_folder, plan.models)) else None


class LocalTargetScales(PassingOn):
    def __init__(
        self,
        make: MakeWorker,
        scales: np.ndarray,
        plan: Plan,
        client_data: ClientData,
        states: States,
        executor: Executor,
    ) -> None:
        self._scales = scales
        self._client_data = client_data
        self._model_of = plan.model_of
        self._folders = list(map(target_folder, plan.models))
        scaled = replace(client_data, train=self._scaled(client_data.train), val=self._scaled(client_data.val))
        self._inner = make(plan, scaled, states, executor)

    def _scaled(self, split: Split) -> Split:
        y = split.examples.y.clone()
        for start, size, (shift, scale) in zip(split.starts, split.sizes, self._scales.tolist(), strict=True):
            y[start : start + size] = (y[start : start + size].double() - shift) / scale
        return replace(split, examples=Examples(split.examples.x, y))

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        return self._inner.train(round, clients, senders, downlink, into)

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        def rescaled(client: int, weights: Weights) -> None:
            folder = self._folders[self._model_of[client]]
            assert sink and folder
            sink(client, folder.fold(weights, *self._scales[client].tolist()))

        found = []
        asked = np.asarray(clients, np.int64)
        inner = self._inner.score(round, clients, downlink, splits, rescaled if sink else None)
        for split, outputs in zip(splits, inner, strict=True):
            by_row = self._scales[asked].repeat(getattr(self._client_data, split).sizes[asked], axis=0)
            found.append((by_row[:, :1] + by_row[:, 1:] * outputs).astype(outputs.dtype))
        return found
