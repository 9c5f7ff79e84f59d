from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from tailorfed.core.contract.context import ClientContext, ServerContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Mean, Uplink
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError
from tailorfed.methods.input_shift.feature_statistics import (
    check_features,
    contribution,
    coral,
    covariance,
    has_enough_people,
    no_features,
    pooled_mean,
    some_rows,
)
from tailorfed.models.layers import layers_of, weights_in


@dataclass(frozen=True)
class FedHealth(Method):
    """Transfer for weak devices: FedAvg, then each client tunes only the upper layers, keeping its features aligned.

        loss = task loss + eta |Cs - Ct|^2 / (4 K^2)      (CORAL)

    Ct is the covariance of a batch's K features at the head's input. Cs is the source's, fixed while a client tunes.
    The frozen layers normalize by the shared batch-norm statistics, and leave them as they are. The tuned copy is
    scored; training goes on from the shared model.

    The paper's source is a data set in the cloud, on which the model is also trained first. Here Cs is the mean of the
    clients' own covariances in the last round, so no rows are needed. Chen et al., arXiv:1907.09173.

    Args:
        frozen: Low layers that are not tuned; by default all below the last hidden one.
        eta: Weight of the CORAL term.
        tune_epochs: Epochs of tuning.
    """

    uplink: ClassVar[Uplink] = {"shared": Mean(), "source": Mean()}
    sends = "the weights of your model, and the covariance of its last hidden layer over your rows"

    frozen: int | None = setting(None, "low layers that are not tuned; by default all below the last hidden one", ge=0)
    eta: float = setting(0.01, "weight of the CORAL term", ge=0)
    tune_epochs: int = setting(2, "epochs of tuning", ge=0)

    def check_model(self, model: Architecture) -> Sequence[str]:
        check_features(model, self.name)
        hidden = len(layers_of(model)) - 1
        frozen = len(self._frozen(model))
        if (self.frozen or 0) > hidden:
            raise InputError(f"fedhealth.frozen is {self.frozen}, but the head has only {hidden} below it. Lower it.")
        if frozen == hidden and self.eta:
            return ["Every hidden layer is frozen, so the features cannot move and CORAL has no effect."]
        if self.frozen is None and not frozen:
            return [
                "No layer is frozen, since CORAL has to tune the only hidden one. Use a deeper model, such as "
                "mlp:64,64 or cnn, or tune only the head with --set fedhealth.frozen=1."
            ]
        return []

    def init_server(self, s: ServerContext) -> Record:
        return Record(shared=s.model.initial, source=contribution(covariance(no_features(s.model)), False))

    def send(self, server: Record, s: ServerContext) -> Record:
        return server

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return Record(shared=replies.shared, source=replies.source)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        features = c.model.features(work.net.weights, some_rows(c)).flatten(1)
        return state, Record(shared=work.net.weights, source=contribution(covariance(features), has_enough_people(c)))

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared), source=pooled_mean(down.source))

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        layers_of(c.model)  # finding them runs the model, which must not first happen inside a step
        return [Phase(self.tune_step, epochs=self.tune_epochs, stream="tune")]

    def tune_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        def loss(run: Pass) -> Tensor:
            gap = coral(run.features, work.source.value, batch)
            return c.loss(run.outputs, batch) + self.eta * work.source.known * gap

        frozen = weights_in(self._frozen(c.model))
        with c.model.fixed_statistics(frozen):
            gradient, net = c.grad(work.net, batch, loss, only=c.model.initial.without(frozen))
        return work.but(net=c.step(net, gradient))

    def _frozen(self, model: Architecture) -> list[frozenset[str]]:
        return list(layers_of(model).values())[: -2 if self.frozen is None else self.frozen]
