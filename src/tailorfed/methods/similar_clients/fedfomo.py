from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, ServerContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Each, Uplink
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods.choosing import set_apart, weighted_mean

_EXPLORE_DECAY = 0.05  # a round
_LEAST_DISTANCE = 1e-5  # to divide by


@dataclass(frozen=True)
class FedFomo(Method):
    """Each client downloads a few others' models, and moves toward those that do well on its own rows.

        u = where the client's last training started;   candidates w_j: its own trained model, and the downloads
        a_j = (L(u) - L(w_j)) / |w_j - u|,   L on rows that were set apart
        u = sum_j max(a_j, 0) w_j / sum_j max(a_j, 0);   w_i = epochs of SGD from u on the other rows

    If no a_j is positive, it goes on from its own model. The server adds up each client's a_j, and sends it the models
    with the highest sums, or with the chance `explore` a random one. w_i is scored. The rows set apart are training
    rows, so the run's validation rows still judge all methods alike. Zhang et al., arXiv:2012.08565.

    Args:
        downloads: Other clients' models that a client gets in a round.
        explore: The chance that a download is drawn at random. It falls by 5% a round.
        set_apart: Share of a client's training rows on which it weighs the models.
    """

    uplink: ClassVar[Uplink] = {"model": Each(), "peers": Each(), "gains": Each()}
    sends = (
        "all weights of your personal model, which other members also download, and how well their models did on "
        "your rows, if those are of 5 or more people"
    )
    most_clients = 5000  # the sums are clients x clients

    downloads: int = setting(5, "other clients' models that a client gets in a round", ge=1, le=100)
    explore: float = setting(0.3, "the chance that a download is drawn at random. It falls by 5% a round", ge=0, le=1)
    set_apart: float = setting(0.2, "share of a client's training rows on which it weighs the models", gt=0, lt=1)

    def init_server(self, s: ServerContext) -> Record:
        count = s.problem.clients
        return Record(
            models=s.model.initial.map(lambda tensor: tensor.expand(count, *tensor.shape)),
            heard=torch.zeros(count, dtype=torch.bool),
            gains=torch.zeros(count, count, dtype=torch.float64),
        )

    def send(self, server: Record, s: ServerContext) -> Record:
        return Record()

    def send_each(self, server: Record, clients: Tensor, s: ServerContext) -> Record:
        peers = torch.tensor([self._peers(server, client, s) for client in clients.tolist()])
        is_real = server.heard.cpu()[peers] & (peers != clients.cpu()[:, None])
        device = s.model.example.device
        models = server.models.map(lambda stacked: stacked[peers])
        return Record(models=models, peers=peers.to(device), is_real=is_real.to(device))

    def _peers(self, server: Record, client: int, s: ServerContext) -> list[int]:
        """Returns whose models the client gets. Its own number fills the places for which there is nobody yet."""
        random = s.random(f"peers of {client}")
        others = random.permutation(np.setdiff1d(np.flatnonzero(server.heard.numpy(force=True)), [client]))
        ranked = others[np.argsort(-server.gains[client].numpy(force=True)[others], kind="stable")].tolist()
        chance = self.explore * (1 - _EXPLORE_DECAY) ** s.round
        places = max(min(self.downloads, s.problem.clients - 1), 1)
        peers: list[int] = []
        while ranked and len(peers) < places:
            peers.append(ranked.pop(random.integers(len(ranked)) if random.random() < chance else 0))
        return peers + [client] * (places - len(peers))

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        clients = replies.clients
        pairs = (clients[:, None], replies.peers.cpu().clamp(0, s.problem.clients - 1))
        return Record(
            models=server.models.map(lambda old, new: old.index_copy(0, clients.to(old.device), new), replies.model),
            heard=server.heard.cpu().index_fill(0, clients, True),
            gains=server.gains.cpu().index_put(pairs, replies.gains.cpu().double(), accumulate=True),
        )

    def pictures(self, server: Record, s: ServerContext) -> dict[str, Tensor]:
        helped = server.gains.clamp(min=0)
        helped = helped + torch.diag(helped.sum(dim=1) == 0)
        return {"collaboration": helped / helped.sum(dim=1, keepdim=True)}

    def init_client(self, c: ClientContext) -> Record:
        return Record(own=c.model.initial, start=c.model.initial, trained=torch.tensor(False))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        candidates = state.own.map(lambda own, others: torch.cat([own[None], others]), down.models)
        _, judged = set_apart(c, self.set_apart)
        base = _loss(state.start, judged, c)
        each = [candidates.map(lambda stacked, n=n: stacked[n]) for n in range(1 + len(down.peers))]
        losses = torch.stack([_loss(weights, judged, c) for weights in each])
        distances = (candidates.only(c.model.trainable) - state.start).vector(stacked=True).norm(dim=1)
        gains = ((base - losses) / (distances + _LEAST_DISTANCE)).nan_to_num(0, 0, 0)
        gains = torch.cat([gains[:1], gains[1:] * down.is_real])
        shares = gains.clamp(min=0)
        shares = torch.cat([shares[:1] + (shares.sum() == 0), shares[1:]])
        start = weighted_mean(candidates, shares)
        return Record(net=c.net(start), start=start, gains=gains[1:])

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        fitted, _ = set_apart(c, self.set_apart)
        return [Phase(self.step, subset=fitted)]

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        _, judged = set_apart(c, self.set_apart)
        marks = torch.from_numpy(np.isin(np.arange(len(c.train.y)), judged))[:, None]
        may_tell = c.are_enough_people(marks)[0].to(work.gains)
        own = work.net.weights
        reply = Record(model=own, peers=down.peers, gains=work.gains * may_tell)
        return Record(own=own, start=work.start, trained=torch.tensor(True)), reply

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return Record(net=c.net(state.own) if state.trained else self.begin(state, down, c).net)


def _loss(weights: Weights, rows: np.ndarray, c: ClientContext) -> Tensor:
    return c.problem.task.loss(c.model.outputs(weights, c.train.x[rows]), c.train.y[rows]).mean()
