from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods.auto.offsets import LEVEL

_LEAST_CURVATURE = 0.05  # of a row, so that a step does not overshoot where the model is sure
_JITTER = 1e-5  # of each input's curvature, against rounding where inputs repeat each other


@dataclass(frozen=True)
class Solved(Method):
    """A candidate of edition 1: a linear model near the shared one, by a Newton step a round on all of a client's rows.

        client:  u_i = argmin_u  n_i f_i(u) + lam / 2 |u - w|^2

    The client sends back w as it came. From a few u_i the server could work out X'X, and from that a rare row.

    For a target the step is exact. For classes, a row's curvature is bounded by 2 max_k p_k (1 - p_k), which serves
    them all with one matrix. Gradient steps would not reach the weak directions that correlated columns leave.
    """

    lam: float = 10.0

    def init_client(self, c: ClientContext) -> Record:
        return Record(local=c.model.initial, trained=torch.tensor(False))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        local = _matrix(state.local)
        return Record(
            local=local, slope=torch.zeros_like(local), curvature=local.new_zeros(local.shape[1], local.shape[1])
        )

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.step, epochs=1, shuffle=False)]

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        x = functional.pad(batch.x.flatten(1), (0, 1), value=1.0) * (batch.share > 0).to(batch.x.dtype)[:, None]
        outputs = x @ work.local.T
        if c.problem.task.has_classes:
            p = outputs.softmax(dim=1)
            errors = p - (batch.y[:, None] == torch.arange(p.shape[1], device=p.device)).to(p.dtype)
            bends = (2 * p * (1 - p)).amax(dim=1, keepdim=True).clamp_min(_LEAST_CURVATURE)
        else:
            errors = 2 * (outputs - batch.y[:, None])
            bends = outputs.new_full((), 2.0)
        return work.but(slope=work.slope + errors.T @ x, curvature=work.curvature + x.T @ (bends * x))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        pull = self.lam * functional.pad(work.local.new_ones(work.local.shape[1] - 1), (0, 1), value=LEVEL)
        slope = work.slope + pull * (work.local - _matrix(down.shared))
        damped = work.curvature + torch.diag(pull + _JITTER * work.curvature.diagonal())
        local = work.local - torch.cholesky_solve(slope.T, torch.linalg.cholesky_ex(damped).L).T
        weights = Weights({"head.weight": local[:, :-1], "head.bias": local[:, -1]})
        return Record(local=weights, trained=torch.tensor(True)), Record(shared=down.shared)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(state.local if state.trained else down.shared))


def _matrix(weights: Weights) -> Tensor:
    return torch.cat([weights["head.weight"], weights["head.bias"][:, None]], dim=1)
