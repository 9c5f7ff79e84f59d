from dataclasses import dataclass

from tailorfed.core.contract.method import Method
from tailorfed.core.contract.schedules import Asynchronous
from tailorfed.core.contract.settings import setting


@dataclass(frozen=True)
class FedBuff(Method):
    """One model for everyone, moved each time that enough clients' changes have arrived. Nobody waits.

        w = w + server_lr mean((v_i - the w that i started from) / sqrt(1 + d_i)),   d_i = the updates since then

    Batch-norm statistics are plainly averaged. Nguyen et al., arXiv:2106.06639.

    Args:
        buffer: Arrivals in an update; at most those of a round.
        server_lr: The server's step.
        max_staleness: Start fewer clients, and discard replies staler than this.
    """

    buffer: int = setting(10, "arrivals in an update; at most those of a round", ge=1)
    server_lr: float = setting(1.0, "the server's step", gt=0)
    max_staleness: int | None = setting(None, "start fewer clients, and discard replies staler than this", ge=0)

    def schedule(self) -> Asynchronous:
        return Asynchronous(rate=self.server_lr, buffer=self.buffer, max_staleness=self.max_staleness)
