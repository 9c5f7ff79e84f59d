from dataclasses import dataclass

from tailorfed.core.contract.context import StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record


@dataclass(frozen=True)
class FedProx(Method):
    """FedAvg with local steps that are pulled back toward the shared model.

        v = v - lr (grad f_i(v) + mu (v - w))

    Li et al., arXiv:1812.06127.

    Args:
        mu: Pull toward the shared model; 0 is FedAvg.
    """

    mu: float = setting(0.1, "pull toward the shared model; 0 is FedAvg", ge=0)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient + self.mu * (net.params - down.shared)))
