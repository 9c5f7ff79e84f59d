from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional

from tailorfed.core.contract.context import ClientContext, Problem, ServerContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Each, Uplink
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.methods.choosing import numbers
from tailorfed.methods.similar_clients.dendrogram import cluster, distances_between


@dataclass(frozen=True)
class FLHC(Method):
    """For hidden groups of unknown number: clients are clustered once, and each group then trains its own model.

        FedAvg for some rounds, which gives w.  Then all clients train from w, sampled or not
        cluster the updates w_i - w agglomeratively, and cut the tree at a distance
        FedAvg within each group, of which that round is the first

    The group's model is scored. The paper's threshold must be tuned to the model and the data. Without one, the tree
    is cut where the mean silhouette is highest, and not at all if that stays under 0.4 or there are only two clients.
    So a lone outsider among very few clients may stay with them.
    A client that missed the clustering has w until it has trained from it once, and then joins the group whose mean
    update is nearest. Clustering by the data's summaries is our addition. Briggs et al., arXiv:2004.11791.

    Args:
        warm_rounds: Rounds of FedAvg before the one that clusters.
        by: Cluster updates, label shares or input means.
        distance: The distance between two clients.
        linkage: The distance between two groups; ward needs l2.
        threshold: Groups further apart stay apart; by default found from the tree.

    Examples:
        >>> [round for round in range(1, 6) if FLHC(warm_rounds=3).asks_everyone(round)]
        [4]
    """

    uplink: ClassVar[Uplink] = {"model": Each(), "rows": Each(), "summary": Each()}
    sends = (
        "the weights of your model, after training on your rows; if `by` is labels or inputs, also your share of each "
        "label (for a number, its mean and spread) or the mean of each input"
    )
    most_clients = 5000  # the distances are clients x clients

    warm_rounds: int = setting(2, "rounds of FedAvg before the one that clusters", ge=0)
    by: Literal["updates", "labels", "inputs"] = setting("updates", "cluster updates, label shares or input means")
    distance: Literal["cosine", "l2", "l1"] = setting("cosine", "the distance between two clients")
    linkage: Literal["average", "complete", "single", "ward"] = setting(
        "average", "the distance between two groups; ward needs l2"
    )
    threshold: float | None = setting(None, "groups further apart stay apart; by default found from the tree", ge=0)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if self.linkage == "ward" and self.distance != "l2":
            raise InputError(
                f"flhc.linkage=ward needs the l2 distance, not {self.distance}. Add --set flhc.distance=l2."
            )
        if self.by == "inputs" and model.takes_tokens:
            raise InputError(
                "flhc.by=inputs takes the mean of each input, and tokens have none. Use updates or labels."
            )
        return model

    def asks_everyone(self, round: int) -> bool:
        return round == self.warm_rounds + 1

    def init_server(self, s: ServerContext) -> Record:
        """Group 0 is the clients that have none yet, and its model is w. `centres` has a row for each other group."""
        group = torch.zeros(s.problem.clients, dtype=torch.int64, device=s.model.example.device)
        return Record(
            models=s.model.initial.map(lambda tensor: tensor[None]), group=group, centres=numbers(s.model, [])
        )

    def send(self, server: Record, s: ServerContext) -> Record:
        return Record()

    def send_each(self, server: Record, clients: Tensor, s: ServerContext) -> Record:
        return Record(shared=server.models.map(lambda models: models[server.group[clients]]))

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        clients = replies.clients.to(server.group.device)
        group = server.group[clients]
        if len(server.centres):
            models = _averaged(server.models, replies, group, counted=group > 0)  # the others trained from the old w
            return self.hear_newcomer(server, replies, s).but(models=models)
        everyone = torch.ones_like(group, dtype=torch.bool)
        if s.round <= self.warm_rounds:
            return server.but(models=_averaged(server.models, replies, group, everyone))
        points = self._points(server, replies, everyone, s)
        group = 1 + torch.from_numpy(cluster(points, self.distance, self.linkage, self.threshold)).to(group.device)
        centres = torch.stack([points[group == number].mean(dim=0) for number in range(1, int(group.max()) + 1)])
        copies = server.models.map(lambda w: w.expand(1 + len(centres), *w.shape[1:]))
        models = _averaged(copies, replies, group, everyone)
        return Record(models=models, group=server.group.index_copy(0, clients, group), centres=centres)

    def hear_newcomer(self, server: Record, replies: Record, s: ServerContext) -> Record:
        clients = replies.clients.to(server.group.device)
        late = server.group[clients] == 0
        if not len(server.centres) or not late.any():
            return server
        nearest = distances_between(self._points(server, replies, late, s), server.centres, self.distance).argmin(dim=1)
        return server.but(group=server.group.index_copy(0, clients[late], 1 + nearest))

    def pictures(self, server: Record, s: ServerContext) -> dict[str, Tensor]:
        return {"group": server.group}

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        summary = self._summary(c).to(numbers(c.model, []))
        return state, Record(model=work.net.weights, rows=torch.tensor(len(c.train.y)), summary=summary)

    def _summary(self, c: ClientContext) -> Tensor:
        x, y = c.train
        if self.by == "inputs":
            return x.reshape(len(x), -1).mean(dim=0)
        if self.by == "labels" and c.problem.task.has_classes:
            return functional.one_hot(y, c.problem.outputs).double().mean(dim=0)
        return (
            torch.stack([y.mean(dim=0), y.std(dim=0, correction=0)]).flatten()
            if self.by == "labels"
            else torch.zeros(0)
        )

    def _points(self, server: Record, replies: Record, among: Tensor, s: ServerContext) -> Tensor:
        if self.by != "updates":
            return replies.summary[among]
        trained = replies.model.only(s.model.trainable)
        return trained.map(lambda new, models: new[among] - models[0], server.models).vector(stacked=True)


def _averaged(models: Weights, replies: Record, group: Tensor, counted: Tensor) -> Weights:
    """Averages within each group. A group without a reply keeps its model."""
    heard = group[counted].unique()
    rows = (heard[:, None] == group) * replies.rows.to(group.device).clamp(min=1).double()
    shares = rows / rows.sum(dim=1, keepdim=True)

    def mean(old: Tensor, new: Tensor) -> Tensor:
        if old.is_floating_point():
            return old.index_copy(0, heard, torch.tensordot(shares.to(new.dtype), new, dims=1))
        return old.index_copy(0, heard, torch.tensordot(shares, new.double(), dims=1).round().to(old.dtype))

    return models.map(mean, replies.model)
