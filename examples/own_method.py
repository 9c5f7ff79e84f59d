"""A new method in one class, checked and then compared with the baselines.

python examples/own_method.py
"""

from dataclasses import dataclass

import tailorfed
from tailorfed.methods import Batch, ClientContext, Method, Record, StepContext, setting


@dataclass(frozen=True)
class Blend(Method):
    """Each round starts from a blend of the shared model and the client's own, and is pulled toward that start.

    u = (1 - keep) w + keep v_i;   v_i = SGD from u on f_i(v) + mu/2 |v - u|^2;   w = avg v_i
    """

    keep: float = setting(0.7, "the share of its own model that a client keeps", ge=0, le=1)
    mu: float = setting(0.01, "pull toward the round's start", ge=0)

    def init_client(self, c: ClientContext) -> Record:
        return Record(own=c.model.initial.only(c.model.trainable))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        start = self.keep * state.own + (1 - self.keep) * down.shared
        return Record(net=c.net(down.shared | start), start=start)

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient + self.mu * (net.params - work.start)))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return Record(own=work.net.params), Record(shared=work.net.weights)


if __name__ == "__main__":
    print("Passed:", ", ".join(tailorfed.check_method(Blend)))
    tailorfed.run(tailorfed.load("digits", partition="dirichlet:0.5", clients=10), [Blend(), "ditto"])
