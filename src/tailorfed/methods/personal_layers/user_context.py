from collections.abc import Collection
from dataclasses import dataclass

import torch

from tailorfed.core.contract.context import ClientContext, Problem
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.record import Record
from tailorfed.models.layers import with_new_head
from tailorfed.models.parts.context_head import ContextHead


@dataclass(frozen=True)
class UserContext(Method):
    """For many small clients: one shared model that behaves differently for each, by a few private numbers.

        h = body(x);   outputs = head(h) + W2 ReLU(W1 [h, e_i] + b)

    e_i is learned with the rest and stays home; all else is averaged as in FedAvg. It starts as random numbers of the
    client's own, and is 0 in the model of a client that has not trained yet. The added hidden layer is what lets e_i
    change how the inputs are read. Attributes that are known need no method: give them as columns.
    This form is our own, and follows no single paper.

    Args:
        width: Numbers in a client's context; 0 is FedAvg.
        hidden: Units in the layer that reads the features and the context.
    """

    name = "user-context"
    sends = "the weights of your model, after training on your rows, but not your context vector"

    width: int = setting(8, "numbers in a client's context; 0 is FedAvg", ge=0, le=4096)
    hidden: int = setting(64, "units in the layer that reads the features and the context", ge=1, le=4096)

    def network_spec(self) -> str:
        return f"user-context width={self.width} hidden={self.hidden}"

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if not self.width:
            return model
        return with_new_head(model, lambda head: ContextHead(head, self.width, self.hidden), self.name)

    def personal(self, model: Architecture) -> Collection[str]:
        return [f"{model.head_layers[0]}.context".lstrip(".")] if self.width else []

    def init_client(self, c: ClientContext) -> Record:
        zeros = c.model.initial.only(self.personal(c.model))
        start = zeros.map(lambda zero: zero.new_tensor(c.random("context").normal(size=self.width)))
        return Record(personal=start, trained=torch.tensor(False))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return super().finish(state.but(trained=torch.tensor(True)), work, down, c)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(down.shared | state.personal * float(state.trained)))
