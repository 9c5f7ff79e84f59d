"""What an executor is given, and what it promises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from tailorfed.core.batch import Batch, Examples
from tailorfed.core.context import StepContext
from tailorfed.core.phase import Draws, Phase
from tailorfed.core.record import Record


@dataclass(frozen=True)
class Job:
    """One phase of one client."""

    client: int
    phase: Phase
    work: Record
    down: Record
    examples: Examples
    draws: Draws
    context: StepContext

    @property
    def steps(self) -> int:
        return len(self.draws.counts)

    def batches(self, step: int) -> list[Batch]:
        """The batches of one step, without padding."""
        x, y = self.examples
        count = int(self.draws.counts[step])
        positions = self.draws.positions[step, :, :count]
        rows = torch.from_numpy(positions if self.phase.subset is None else self.phase.subset[positions]).to(x.device)
        dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
        share = torch.full((count,), 1 / count, dtype=dtype, device=x.device)
        keys = torch.from_numpy(self.draws.keys + step).to(x.device)
        return [Batch(x.index_select(0, rows[n]), y[rows[n]], share, keys[n]) for n in range(len(positions))]

    def take_step(self, work: Record, down: Record, batches: Sequence[Batch]) -> Record:
        result = self.phase.step(work, down, batches[0] if len(batches) == 1 else tuple(batches), self.context)
        if not isinstance(result, Record):
            raise TypeError(f"a step must return the work, as in work.but(net=...), not {type(result).__name__}")
        return result


class JobError(Exception):
    """A client's own code failed; the cause says how."""

    def __init__(self, client: int) -> None:
        super().__init__(client)
        self.client = client


class Executor(Protocol):
    fallbacks: list[str]  # why steps ran on the reference executor after all

    def run(self, jobs: Sequence[Job]) -> list[Record]:
        """Each job's work after its last step. The result of one job never depends on the others."""

    def close(self) -> None: ...
