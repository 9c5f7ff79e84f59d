import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.models.layers import layers_of, weights_in


@dataclass(frozen=True)
class FedALA(Method):
    """For clients whose labels differ: each learns, weight by weight, how much of the shared top layers to take.

        start = old + W (w - old),   old the client's top layers after its last round; below them, start = w
        W = clip(W - eta grad f_i(start) (w - old), 0, 1),   W private and at first 1

    W is learned for one epoch a round on a share of the rows. FedAvg's training then begins at `start`, which is also
    what is scored. The first time, the paper learns W until the loss settles; here it is for `first_epochs`.
    Zhang et al., arXiv:2212.01197.

    Args:
        eta: Step size for W; 0 is fedavg.
        layers: Top layers that are blended.
        share: Share of the client's rows on which W is learned.
        first_epochs: Epochs for W the first time.
    """

    eta: float = setting(1.0, "step size for W; 0 is fedavg", ge=0)
    layers: int = setting(1, "top layers that are blended", ge=1)
    share: float = setting(0.8, "share of the client's rows on which W is learned", gt=0, le=1)
    first_epochs: int = setting(10, "epochs for W the first time", ge=1)

    def check_model(self, model: Architecture) -> Sequence[str]:
        if self.layers > (count := len(layers_of(model))):
            raise InputError(f"fedala.layers is {self.layers}, but the model has only {count}. Lower it.")
        if not self._top(model):
            raise InputError("fedala blends the top layers, and this model's are frozen. Raise fedala.layers.")
        return []

    def init_client(self, c: ClientContext) -> Record:
        top = self._top(c.model)
        no = torch.tensor(False)
        return Record(old=top, taken=top.map(torch.ones_like), trained=no, blended=no)

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        old = state.old if state.trained else down.shared.only(state.old)
        return Record(net=c.net(down.shared | _start(old, state.taken, down.shared)), old=old, taken=state.taken)

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        if not state.trained:
            return []
        rows = None
        count = 0 if self.share == 1 else len(c.train.y)
        if count:
            rows = c.random("blend").permutation(count)[: math.ceil(self.share * count)]
        return [Phase(self.blend_step, epochs=1 if state.blended else self.first_epochs, subset=rows, stream="blend")]

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [*self.adaptation(state, down, c), Phase(self.step)]

    def blend_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, _ = c.grad(work.net, batch, only=work.old)
        taken = (work.taken + self.eta * gradient * (work.old - down.shared)).map(lambda w: w.clamp(0, 1))
        return work.but(net=work.net.but(params=work.net.params | _start(work.old, taken, down.shared)), taken=taken)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        weights = work.net.weights
        state = Record(old=weights.only(state.old), taken=work.taken, trained=torch.tensor(True), blended=state.trained)
        return state, Record(shared=weights)

    def _top(self, model: Architecture) -> Weights:
        return model.initial.only(weights_in(list(layers_of(model).values())[-self.layers :]) & model.trainable)


def _start(old: Weights, taken: Weights, shared: Weights) -> Weights:
    return old.map(lambda local, share, w: w + (1 - share) * (local - w), taken, shared)
