"""A remedy that replays made-up rows, for sites that may not keep real ones for long."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import Plan
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.streams.concepts import Change
from tailorfed.streams.remedies.remedy import Remedy, concatenate

_DRAWS = 20  # for each component, when two generators become one


@dataclass(frozen=True)
class GenerativeReplay(Remedy):
    """When a concept ends, the generator and the model are frozen. A round then trains on

        r loss(new rows) + (1 - r) loss(generated inputs, the frozen model's labels),     r = 1 / concepts seen

    and the next generator learns the same mix. It is a mixture of normals, which a stream can fit in one pass.
    Real drift discards both. Shin et al., arXiv:1705.08690.
    """

    name = "generative"
    needs_changes = True

    components: int = setting(50, "normals in the generator", ge=1, le=10**4)
    least_new: float = setting(0.2, "the least that r can be; 1 is no remedy", gt=0, le=1)

    def check(self, plan: Plan, model: Architecture) -> None:
        task = plan.problem.task
        if model.takes_tokens:
            raise InputError(f"{self.name} makes up measurements, and tokens are none. Use --remedy replay.")
        if not (task.has_classes or task.is_least_squares):
            raise InputError(f"{self.name} needs outputs that can serve as labels, unlike {task}. Use --remedy replay.")

    def start(self, c: ClientContext) -> Record:
        no_rows = torch.zeros(0, c.model.example[0].numel())
        mixture = Record(counts=torch.zeros(0), sums=no_rows, squares=no_rows)
        return Record(current=mixture, frozen=mixture, teacher=Weights(), concepts=torch.tensor(1))

    def remember(self, state: Record, positions: Tensor, outputs: Tensor, c: ClientContext) -> Record:
        return state.but(current=self._fit(state.current, c.train.x.flatten(1)))

    def on_change(self, state: Record, change: Change, weights: Weights, c: ClientContext) -> Record:
        fresh = self.start(c)
        if change.is_real:
            return fresh
        if not change.begins_concept or not len(state.current.counts):
            return state
        frozen = state.current
        if len(state.frozen.counts):
            random = c.random("generator")
            total = _DRAWS * self.components
            new = round(total / int(state.concepts))
            mix = torch.cat([_sample(state.current, new, random), _sample(state.frozen, total - new, random)])
            frozen = fresh.current
            for rows in mix[random.permutation(total)].split(self.components):
                frozen = self._fit(frozen, rows)
        return fresh.but(frozen=frozen, teacher=weights, concepts=state.concepts + 1)

    def training_rows(self, state: Record, rows: Examples, c: ClientContext) -> Examples:
        r = max(1 / int(state.concepts), self.least_new)
        if not (count := round(len(c.train.y) * (1 - r) / r)):
            return rows
        x = _sample(state.frozen, count, c.random("generated")).view(count, *rows.x.shape[1:])
        outputs = c.model.outputs(state.teacher, x)
        y = outputs.argmax(dim=1) if c.problem.task.has_classes else outputs[:, 0]
        return concatenate(rows, Examples(x, y))

    def _fit(self, mixture: Record, x: Tensor) -> Record:
        """Updates the mixture by sequential k-means. The first rows start the components, and later ones join them."""
        first = x[: self.components - len(mixture.counts)]
        x = x[self.components - len(mixture.counts) :]
        counts = torch.cat([mixture.counts, torch.ones(len(first))])
        sums = torch.cat([mixture.sums, first])
        squares = torch.cat([mixture.squares, first.square()])
        if len(x):
            nearest = torch.cdist(x, sums / counts[:, None]).argmin(dim=1)
            counts = counts.index_add(0, nearest, torch.ones(len(x)))
            sums = sums.index_add(0, nearest, x)
            squares = squares.index_add(0, nearest, x.square())
        return Record(counts=counts, sums=sums, squares=squares)


def _sample(mixture: Record, count: int, random: np.random.Generator) -> Tensor:
    shares = mixture.counts.double().numpy()
    chosen = random.choice(len(shares), count, p=shares / shares.sum())
    counts = mixture.counts[chosen, None]
    mean = mixture.sums[chosen] / counts
    square = mixture.squares[chosen] / counts
    noise = torch.from_numpy(random.standard_normal(mean.shape, np.float32))
    return mean + (square - mean.square()).clamp(min=0).sqrt() * noise
