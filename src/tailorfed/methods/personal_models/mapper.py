from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods.choosing import least, listed, numbers, set_apart, summed_losses
from tailorfed.models.parts.mixture import Mixture

_LEAST_WEIGHT = 0.02  # to divide by


@dataclass(frozen=True)
class Mapper(Method):
    """For a private correction to a shared model: each client mixes the predictions of the two, by its own weight.

        p = lam p_own + (1 - lam) p_shared          (probabilities; for regression, the predicted values)
        for each lam on a grid:  fit a private model through p, from a copy of the shared one, which is frozen
        keep the pair with the least loss on rows that were set apart;  train the shared model through its p

    Only the shared model is averaged, and only lam is kept. The rows set apart are training rows, so the run's
    validation rows still judge all methods alike. The mixture is scored and exported, its private model fitted anew on
    all the client's rows. A fit is a few epochs, not the paper's exact minimum. Each model's step is divided by its
    weight in p, or the lighter one would hardly learn. The grid leaves out 0 and 1, where one would not learn at all.
    Mansour et al., arXiv:2002.10619.

    Args:
        lam: Weight of the private model; by default each client chooses.
        choices: Weights to choose from: the middles of so many equal parts of 0 to 1.
        set_apart: Share of a client's training rows on which it chooses.
        private_epochs: Epochs in a fit of the private model.
    """

    sends = "the shared model's weights, after training on your rows; your personal model stays here"
    shows: ClassVar[Mapping[str, str]] = {"private_weight": "The private model's part in each prediction."}

    lam: float | None = setting(None, "weight of the private model; by default each client chooses", ge=0, le=1)
    choices: int = setting(3, "weights to choose from: the middles of so many equal parts of 0 to 1", ge=2, le=20)
    set_apart: float = setting(0.2, "share of a client's training rows on which it chooses", gt=0, lt=1)
    private_epochs: int = setting(2, "epochs in a fit of the private model", ge=1)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        mixture = Mixture(model.module(), has_classes=problem.task.unweighted.has_classes)
        return Architecture(mixture, [f"own.{layer}".rstrip(".") for layer in model.head_layers], model.example)

    def personal(self, model: Architecture) -> Collection[str]:
        return [name for name in model.initial if not name.startswith("shared.")]

    def init_client(self, c: ClientContext) -> Record:
        return Record(lam=numbers(c.model, 0.0), trained=torch.tensor(False))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        copy = _copy_of(down.shared)
        trials = [_private_net(copy | {"lam": numbers(c.model, lam)}, c) for lam in self._grid()]
        losses = numbers(c.model, [0.0] * len(trials))
        return Record(net=c.net(down.shared | trials[0].weights), trials=listed(trials), losses=losses)

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        if self.lam is not None:
            return [Phase(self.private_step, self.private_epochs, stream="tune"), Phase(self.step)]
        fitted, judged = set_apart(c, self.set_apart)
        trying = Phase(self.try_each, self.private_epochs, subset=fitted, stream="tune")
        return [trying, Phase(self.judge, epochs=1, subset=judged), Phase(self.step)]

    def try_each(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        stepped = []
        for trial in vars(work.trials).values():
            mixture = work.net.but(params=work.net.params | trial.params, buffers=work.net.buffers | trial.buffers)
            gradient, mixture = c.grad(mixture, batch, _loss_over(trial.buffers["lam"], batch, c), only=trial.weights)
            stepped.append(c.step(trial.but(buffers=mixture.buffers.only(trial.buffers)), gradient))
        return work.but(trials=listed(stepped))

    def judge(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        net = work.net
        trials = list(vars(work.trials).values())
        losses = work.losses + summed_losses([net.weights | trial.weights for trial in trials], batch, c)
        best = least(losses, trials)
        return work.but(losses=losses, net=net.but(params=net.params | best.params, buffers=net.buffers | best.buffers))

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch, _loss_over(1 - work.net.buffers["lam"], batch, c), only=down.shared)
        return work.but(net=c.step(net, gradient))

    def private_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        loss = _loss_over(work.net.buffers["lam"], batch, c)
        gradient, net = c.grad(work.net, batch, loss, only=self.personal(c.model))
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        weights = work.net.weights
        return Record(lam=weights["lam"], trained=torch.tensor(True)), Record(shared=weights.only(down.shared))

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared | _copy_of(down.shared) | {"lam": state.lam}))

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.private_step, self.private_epochs, stream="tune")] if state.trained else []

    def client_numbers(self, net: Net, state: Record, down: Record, c: ClientContext) -> Mapping[str, Tensor]:
        return {"private_weight": state.lam}

    def _grid(self) -> list[float]:
        return [(number + 0.5) / self.choices for number in range(self.choices)] if self.lam is None else [self.lam]


def _loss_over(weight: Tensor, batch: Batch, c: StepContext) -> Callable[[Pass], Tensor]:
    return lambda run: c.loss(run.outputs, batch) / weight.clamp(min=_LEAST_WEIGHT)


def _copy_of(shared: Weights) -> Weights:
    return Weights({"own" + name.removeprefix("shared"): tensor for name, tensor in shared.items()})


def _private_net(weights: Weights, c: StepContext) -> Net:
    params = weights.only(c.model.trainable)
    return Net(params=params, buffers=weights.without(params), moments=c.training.optimizer.init(params))
