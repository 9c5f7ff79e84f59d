from dataclasses import dataclass
from typing import ClassVar

from tailorfed.core.context import ClientContext, ServerContext
from tailorfed.core.method import Method
from tailorfed.core.record import Record
from tailorfed.core.settings import setting
from tailorfed.core.uplink import Uplink
from tailorfed.core.weights import Weights


@dataclass(frozen=True)
class Local(Method):
    """Each client trains alone and sends nothing: the bar that every method must beat.

    A client trains in the rounds in which it is sampled, so it takes as many steps as under any other method.
    """

    uplink: ClassVar[Uplink] = {}
    mixed_models = True

    all_train: bool = setting(False, "clients outside the round's sample train too")

    def trains_unsampled(self) -> bool:
        return self.all_train

    def init_server(self, s: ServerContext) -> Record:
        return Record(shared=Weights())

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return server

    def init_client(self, c: ClientContext) -> Record:
        return Record(personal=c.model.initial)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return Record(personal=work.net.weights), Record()
