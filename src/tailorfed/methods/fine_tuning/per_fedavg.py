from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights


@dataclass(frozen=True)
class PerFedAvg(Method):
    """A shared model that is good after one step on a client's own rows (MAML).

        g = grad f_i(w - alpha grad f_i(w; D1); D2)
        first-order:   w = w - lr g
        exact:         w = w - lr (g - alpha Hessian_i(w; D3) g)
        hessian-free:  Hessian g ~ (grad f_i(w + delta g; D3) - grad f_i(w - delta g; D3)) / (2 delta)

    lr is the paper's beta. A copy after one alpha step on training rows is scored. The server weights clients by
    their rows, as FedAvg does; the paper's mean is unweighted. Fallah et al., arXiv:2002.07948.

    Args:
        alpha: The adaptation's step; by default lr (15 lr under Adam); 0 is FedAvg.
        variant: How the Hessian is treated.
        delta: The finite difference of hessian-free.
        adapt_steps: alpha steps before scoring.
    """

    name = "per-fedavg"

    alpha: float | None = setting(None, "the adaptation's step; by default lr (15 lr under Adam); 0 is FedAvg", ge=0)
    variant: Literal["first-order", "hessian-free", "exact"] = setting("first-order", "how the Hessian is treated")
    delta: float = setting(0.001, "the finite difference of hessian-free", gt=0)
    adapt_steps: int = setting(1, "alpha steps before scoring", ge=0)

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.meta_step, batches=2 if self.variant == "first-order" else 3)]

    def meta_step(self, work: Record, down: Record, batches: Sequence[Batch], c: StepContext) -> Record:
        outer, inner, *third = batches
        gradient, after = c.grad(work.net.but(params=self._adapted(work.net, inner, c)), outer)
        if third:
            gradient -= self._alpha(c) * self._hessian_times(work.net, third[0], gradient, c)
        return work.but(net=c.step(work.net.but(buffers=after.buffers), gradient))

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.adapt_step, steps=self.adapt_steps, stream="adapt")]

    def adapt_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        return work.but(net=work.net.but(params=self._adapted(work.net, batch, c)))

    def _alpha(self, c: StepContext) -> float:
        return c.training.plain_lr if self.alpha is None else self.alpha

    def _adapted(self, net: Net, batch: Batch, c: StepContext) -> Weights:
        return net.params - self._alpha(c) * c.grad(net, batch)[0]

    def _hessian_times(self, net: Net, batch: Batch, vector: Weights, c: StepContext) -> Weights:
        if self.variant == "exact":
            return c.hessian_times(net, batch, vector)
        ahead, _ = c.grad(net.but(params=net.params + self.delta * vector), batch)
        behind, _ = c.grad(net.but(params=net.params - self.delta * vector), batch)
        return (ahead - behind) / (2 * self.delta)
