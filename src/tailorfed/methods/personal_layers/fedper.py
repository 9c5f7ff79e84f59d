from collections.abc import Collection
from dataclasses import dataclass

from tailorfed.core.contract.method import Method
from tailorfed.core.model.architecture import Architecture


@dataclass(frozen=True)
class FedPer(Method):
    """A shared body and a private head, trained together.

    Only the body is sent and averaged. Arivazhagan et al., arXiv:1912.00818.
    """

    sends = "the weights of your model's body; its head stays here"

    def personal(self, model: Architecture) -> Collection[str]:
        return model.head
