from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, ServerContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Each, Uplink
from tailorfed.core.tensors.record import Record
from tailorfed.methods.choosing import numbers, weighted_mean
from tailorfed.tasks import CLASSIFICATION


@dataclass(frozen=True)
class CDAFedAvg(Method):
    """For inputs that drift: a client trains only after its model's confidence has fallen, on samples of each concept.

        alarm:   max_k sum_{i >= k} log(Beta_after(q_i) / Beta_before(q_i)) > -ln lam,   q = the top probability
        client:  gather a class-balanced sample, train on all samples so far, then rest
        server:  w = avg of each client's latest model, whenever that came

    The client's side needs `tailorfed stream`; in a run, where no rows are new, only the server's acts. Confidence
    cannot see a change of the labels alone. Casado et al., arXiv:2105.13309.

    Args:
        lam: The fall in mean confidence that counts; it is not a rate of false alarms.
        margin: The fewest confidences on either side of a split.
        memory: Rows in the sample of a concept.
        rehearsals: Rounds of training once a sample is complete.
    """

    name = "cda-fedavg"
    uplink: ClassVar[Uplink] = {"shared": Each(), "rows": Each()}
    tasks = (CLASSIFICATION,)
    follows_drift = True
    stream_remedy = "rehearsal"

    lam: float = setting(0.05, "the fall in mean confidence that counts; it is not a rate of false alarms", gt=0, lt=1)
    margin: int = setting(100, "the fewest confidences on either side of a split", ge=2, le=500)
    memory: int = setting(200, "rows in the sample of a concept", ge=1, le=10**6)
    rehearsals: int = setting(5, "rounds of training once a sample is complete", ge=0)

    def init_server(self, s: ServerContext) -> Record:
        latest = s.model.initial.map(lambda tensor: tensor.expand(s.problem.clients, *tensor.shape))
        return Record(shared=s.model.initial, latest=latest, rows=numbers(s.model, [0] * s.problem.clients))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return state, Record(shared=work.net.weights, rows=numbers(c.model, len(c.train.y)))

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        def renewed(old: Tensor, new: Tensor) -> Tensor:
            return torch.index_copy(old, 0, replies.clients.to(old.device), new)

        latest = server.latest.map(renewed, replies.shared)
        rows = renewed(server.rows, replies.rows)
        return Record(shared=weighted_mean(latest, rows), latest=latest, rows=rows)
