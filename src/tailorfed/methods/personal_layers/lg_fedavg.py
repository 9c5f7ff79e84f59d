from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tailorfed.core.contract.method import Method
from tailorfed.core.model.architecture import Architecture


@dataclass(frozen=True)
class LGFedAvg(Method):
    """A private body and a shared head, trained together: `fedper` the other way round.

    Only the head is sent and averaged, so messages are small. `--head` can give it more layers. All bodies start from
    the same initial weights, where the paper's experiments start from a model that FedAvg has trained.
    Liang et al., arXiv:2001.01523.
    """

    name = "lg-fedavg"
    sends = "the weights of your model's head; its body stays here"

    def check_model(self, model: Architecture) -> Sequence[str]:
        return [] if model.body else ["lg-fedavg is fedavg here, since the model is all head."]

    def personal(self, model: Architecture) -> Collection[str]:
        return model.body
