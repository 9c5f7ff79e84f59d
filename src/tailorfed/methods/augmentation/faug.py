from dataclasses import dataclass
from typing import ClassVar

import torch

from tailorfed.core.contract.context import ClientContext, Problem, ServerContext
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Each, Mean, Uplink
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.keys import generator
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError
from tailorfed.methods.augmentation.augmented import FIELD, Augmentation
from tailorfed.models.gan import generate, train_gan
from tailorfed.tasks import CLASSIFICATION

_EMPTY = -1  # the label of a place in an upload that holds no row


@dataclass(frozen=True)
class FAug(Augmentation):
    """For clients that lack some labels and trust the server with a few raw rows: a GAN makes up the missing rows.

        client, once:  sends a few rows of its scarcest labels, and of some decoy labels
        server, once:  D maximizes log D(x, y) + log(1 - D(G(z, y), y));   G maximizes log D(G(z, y), y)
        client:        trains on its rows and, for each class c that G knows, max_k n_ik - n_ic rows from G(z, c)

    FedAvg trains on them, or by --augment any other method. In the first round every client, sampled or not, trains on
    its own rows and sends some. The server keeps only G and sends it in every round, and the generated rows are new
    each time. Means are weighted by the clients' own rows. The decoys do not hide a label of which a client has fewer
    than `rows`, and G, which all clients get, can come close to the rows that trained it.
    Jeong et al., arXiv:1811.11479.

    Args:
        rows: Raw rows that a client sends of a label, at most.
        scarce: How many of its scarcest labels it sends.
        decoys: How many of its other labels it sends too, to hide which are scarce.
        gan_steps: Steps to train the GAN; by default 5 a row, up to 3,000.
    """

    uplink: ClassVar[Uplink] = {"shared": Mean(), FIELD: Each()}
    sends_samples = True
    tasks = (CLASSIFICATION,)
    keeps_rows = False

    rows: int = setting(5, "raw rows that a client sends of a label, at most", ge=1, le=1000)
    scarce: int = setting(3, "how many of its scarcest labels it sends", ge=1)
    decoys: int = setting(2, "how many of its other labels it sends too, to hide which are scarce", ge=0)
    gan_steps: int | None = setting(None, "steps to train the GAN; by default 5 a row, up to 3,000", ge=1, le=10**6)

    def __post_init__(self) -> None:
        super().__post_init__()
        sends = (
            f"at the start, up to {self.rows} training rows of each of {self.scarce + self.decoys} of your labels, as "
            "they are. They train a generator that every member gets, and that can make rows much like them"
        )
        object.__setattr__(self, "sends", sends)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if model.takes_tokens:
            raise InputError("faug generates numbers, and cannot make tokens. Use data-sharing.")
        return model

    def contribute(self, learned: Record, c: ClientContext) -> Record:
        """Returns the rows to send. A client always picks the same ones, so that no more of them ever leave."""
        if _is_trained(learned):
            return Record()
        x, y = c.train
        random = generator(c.training.seed, "faug", c.client)
        order, luck = (torch.from_numpy(random.permutation(n)).to(y.device) for n in (len(y), c.problem.outputs))
        members = y[order] == torch.arange(len(luck), device=y.device)[:, None]
        counts = members.sum(dim=1)
        last = (len(y) + 1) * len(luck)
        is_scarce = torch.where(counts > 0, counts * len(luck) + luck, last).argsort().argsort() < self.scarce
        turn = torch.where(counts > 0, torch.where(is_scarce, -1, luck), last)
        labels = turn.argsort(stable=True)[: self.scarce + self.decoys].sort().values  # their order tells nothing
        nth = (members * members.cumsum(dim=1))[labels]
        is_row, row = (nth[:, None] == torch.arange(1, self.rows + 1, device=y.device)[:, None]).flatten(0, 1).max(1)
        sent = torch.where(is_row.view(-1, *[1] * (x.dim() - 1)), x[order[row]], 0)
        return Record(x=sent, y=torch.where(is_row, y[order[row]], _EMPTY))

    def learn(self, learned: Record, contributions: Record, s: ServerContext) -> Record:
        if _is_trained(learned):
            return learned
        is_row = (contributions.y >= 0) & (contributions.y < s.problem.outputs)
        x = contributions.x[is_row]
        y = contributions.y[is_row]
        if not len(y):
            return learned
        steps = self.gan_steps or min(5 * len(y), 3000)
        return Record(generator=train_gan(x, y, s.problem.outputs, steps, s.random("gan")), known=y.unique())

    def training_rows(self, down: Record, c: ClientContext) -> Examples:
        if not _is_trained(down.augment):
            return c.train
        x, y = c.train
        known = down.augment.known
        counts = torch.bincount(y, minlength=c.problem.outputs)
        labels = known.repeat_interleave(counts.max() - counts[known])
        made = generate(down.augment.generator, labels, c.random("faug")).view(len(labels), *x.shape[1:])
        return Examples(torch.cat([x, made]), torch.cat([y, labels]))


def _is_trained(record: Record) -> bool:
    return "generator" in vars(record)
