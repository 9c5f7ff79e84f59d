import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, Problem
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.keys import generator
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError
from tailorfed.methods.augmentation.augmented import Augmentation


@dataclass(frozen=True)
class DataSharing(Augmentation):
    """For severe label skew, where some labelled rows may be shared: every client trains on a part of them too.

        G = beta sum_i n_i of the public rows, with equally many of each class as far as they last
        first:  train the model on G
        then:   FedAvg, each client on its own rows and its random, class-balanced share alpha of G

    The server has no rows, so each client of the first round warms up on G and their mean stands for the server's
    warm-up. Beneath another method, by --augment, there is none. Means are weighted by the clients' own rows. For
    regression G is drawn at random. Zhao et al., arXiv:1806.00582.

    Args:
        beta: The size of the shared set, as a share of all training rows; 0 is FedAvg.
        alpha: Each client's share of that set; by default half, but no more rows than the mean client has.
        warm_epochs: Epochs on the shared set in the first round.

    Examples:
        >>> from tailorfed.methods import Ditto
        >>> method = DataSharing(beta=0.2).beneath(Ditto())
        >>> method.name, method.needs_public
        ('ditto', True)
    """

    name = "data-sharing"
    needs_public = True
    alone_only = ("lr", "warm_epochs")

    beta: float = setting(0.1, "the size of the shared set, as a share of all training rows; 0 is FedAvg", ge=0, le=100)
    alpha: float | None = setting(
        None, "each client's share of that set; by default half, but no more rows than the mean client has", gt=0, le=1
    )
    warm_epochs: int = setting(1, "epochs on the shared set in the first round", ge=0)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if not problem.public_labels:
            raise InputError(
                "Sharing data takes labelled rows, but the public rows have no labels, or others than the run's. Give "
                "--public rows with the run's target."
            )
        return model

    def training_rows(self, down: Record, c: ClientContext) -> Examples:
        shared = self._shared_set(c)
        usual = min(len(shared) / 2, c.problem.rows / c.problem.clients)
        count = math.ceil(usual if self.alpha is None else self.alpha * len(shared))
        share = _balanced(shared, count, generator(c.training.seed, "share", c.client), c)
        return Examples(*(torch.cat([mine, public[share]]) for mine, public in zip(c.train, c.public, strict=True)))

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        if c.round > 1 or not self.warm_epochs:
            return [Phase(self.step)]
        shared = self._shared_set(c).numpy(force=True)
        return [Phase(self.step, self.warm_epochs, public=True, subset=shared, stream="warm-up"), Phase(self.step)]

    def _shared_set(self, c: ClientContext) -> Tensor:
        """Returns the numbers of the public rows that form the shared set."""
        every = torch.arange(c.problem.public_rows, device=c.public.y.device)
        return _balanced(every, math.ceil(self.beta * c.problem.rows), generator(c.training.seed, "shared set"), c)


def _balanced(rows: Tensor, count: int, random: np.random.Generator, c: ClientContext) -> Tensor:
    """Returns `count` of these public rows at random: one of each class, then a second of each, and so on."""
    rows = rows[torch.from_numpy(random.permutation(len(rows))).to(rows.device)]
    if c.problem.task.has_classes:
        labels, by_label = c.public.y[rows].sort(stable=True)
        nth = torch.arange(len(rows), device=rows.device) - torch.searchsorted(labels, labels)
        rows = rows[torch.empty_like(nth).scatter(0, by_label, nth).argsort(stable=True)]
    return rows[:count]
