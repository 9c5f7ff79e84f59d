from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors import keys
from tailorfed.core.tensors.record import Net, Record

_ADAPTING_ROWS = 256  # at most, in one step
_OTHER_MASKS = 2**40  # added to a batch's key, so that dropout treats support and query rows independently


@dataclass(frozen=True)
class FedML(Method):
    """A shared model that new clients adapt from a few rows (MAML on fixed support and query sets).

        phi = w - alpha grad L(w; T_i)
        w   = w - lr (I - alpha Hessian L(w; T_i)) grad L(phi; Q_i)

    Each client is a source node. It splits its training rows once, at random, into the support set T_i and the query
    set Q_i. lr is the paper's beta and --steps its T0. A step takes all of T_i and a batch of Q_i, which is the
    paper's full gradient where --batch-size covers Q_i. T_i is at most half of a client's rows; a single row is both.

    The target nodes are the clients that --new-clients holds out, with --shots rows each. Source or target, a client's
    model is w after alpha steps on its rows, or on 256 of them. A simulation also reports the score before those
    steps, and how far each source's gradient and Hessian lie from everyone's (the paper's delta_i and sigma_i).
    Lin et al., arXiv:2001.03229; unrelated to the library of that name.

    Args:
        support: Rows in a support set, of all classes together (the paper's K).
        alpha: The adaptation's step; by default lr / 2 (7.5 lr under Adam).
        adapt_steps: alpha steps before scoring.
    """

    measures = ("before_tuning", "similarity")

    support: int = setting(5, "rows in a support set, of all classes together (the paper's K)", ge=1)
    alpha: float | None = setting(None, "the adaptation's step; by default lr / 2 (7.5 lr under Adam)", ge=0)
    adapt_steps: int = setting(1, "alpha steps before scoring", ge=0)

    def split(self, c: ClientContext) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows of the support set and of the query set. They are the same in every round."""
        order = keys.generator(c.training.seed, "support", c.client).permutation(len(c.train.y))
        count = min(self.support, len(order) // 2)
        return (order[:count], order[count:]) if count else (order, order)

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        net = c.net(down.shared)
        rows, _ = self.split(c)
        share = next(iter(net.params.values())).new_ones(len(rows)) / len(rows)
        return Record(net=net, support=Record(x=c.train.x[rows], y=c.train.y[rows], share=share))

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.step, subset=self.split(c)[1])]

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        return self.meta_step(work, batch, c)

    def meta_step(
        self, work: Record, query: Batch, c: StepContext, outer_loss: Callable[[Pass], Tensor] | None = None
    ) -> Record:
        support = Batch(**vars(work.support), key=query.key + _OTHER_MASKS)
        gradient, after = c.grad(self.adapted(work.net, support, c), query, outer_loss)
        gradient -= self._alpha(c) * c.hessian_times(work.net, support, gradient)
        return work.but(net=c.step(work.net.but(buffers=after.buffers), gradient))

    def adapted(self, net: Net, batch: Batch, c: StepContext) -> Net:
        return net.but(params=net.params - self._alpha(c) * c.grad(net, batch)[0])

    def _alpha(self, c: StepContext) -> float:
        # The loss on a few rows is steeper than on a batch, and a step of lr can overshoot on it.
        return c.training.plain_lr / 2 if self.alpha is None else self.alpha

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared))

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.adapt_step, steps=self.adapt_steps, batch_size=_ADAPTING_ROWS, stream="adapt")]

    def adapt_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        return work.but(net=self.adapted(work.net, batch, c))
