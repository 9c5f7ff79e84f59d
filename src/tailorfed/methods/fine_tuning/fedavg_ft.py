from collections.abc import Sequence
from dataclasses import dataclass

from tailorfed.core.contract.context import ClientContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record


@dataclass(frozen=True)
class FedAvgFT(Method):
    """FedAvg, and each client fine-tunes a copy of the shared model on its own rows.

    The copy is what is scored; training goes on from the shared model.

    Args:
        tune_epochs: Epochs of fine-tuning.
    """

    name = "fedavg-ft"

    tune_epochs: int = setting(1, "epochs of fine-tuning", ge=0)

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.step, epochs=self.tune_epochs, stream="tune")]
