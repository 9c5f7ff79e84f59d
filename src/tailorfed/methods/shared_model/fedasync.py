from dataclasses import dataclass
from typing import Literal

from tailorfed.core.contract.context import StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.schedules import Asynchronous
from tailorfed.core.contract.settings import setting
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record


@dataclass(frozen=True)
class FedAsync(Method):
    """One model for everyone, into which each client's model is mixed as it arrives. Nobody waits.

        client:  v = v - lr (grad f_i(v) + rho (v - w)),   w as it was received
        server:  w = (1 - alpha s(d)) w + alpha s(d) v,    d = the updates since that client started
        constant: s = 1;   polynomial: s = (d + 1)^-a;   hinge: s = 1 / (a max(d - b, 0) + 1)

    Rows carry no weight, so fast clients count for more. Xie et al., arXiv:1903.03934.

    Args:
        alpha: The weight of a fresh model.
        weighting: How that weight falls with staleness.
        a: How steeply it falls; by default 0.5 for polynomial and 10 for hinge.
        b: The staleness up to which hinge gives full weight.
        max_staleness: Start fewer clients, and discard replies staler than this.
        rho: Pull toward the model that was received.

    Examples:
        >>> FedAsync(weighting="hinge").schedule().a
        10.0
    """

    alpha: float = setting(0.6, "the weight of a fresh model", gt=0, le=1)
    weighting: Literal["constant", "polynomial", "hinge"] = setting(
        "polynomial", "how that weight falls with staleness"
    )
    a: float | None = setting(None, "how steeply it falls; by default 0.5 for polynomial and 10 for hinge", ge=0)
    b: int = setting(4, "the staleness up to which hinge gives full weight", ge=0)
    max_staleness: int | None = setting(None, "start fewer clients, and discard replies staler than this", ge=0)
    rho: float = setting(0.005, "pull toward the model that was received", ge=0)

    def schedule(self) -> Asynchronous:
        usual = 10.0 if self.weighting == "hinge" else 0.5
        a = usual if self.a is None else self.a
        return Asynchronous(rate=self.alpha, weighting=self.weighting, a=a, b=self.b, max_staleness=self.max_staleness)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient + self.rho * (net.params - down.shared)))
