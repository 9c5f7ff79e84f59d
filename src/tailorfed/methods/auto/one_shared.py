"""The search where a protection allows only one shared model: each client tries ways to make it its own.

The server is FedAvg's and hears nothing of the search, so the standing is fixed from the start.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.search_pictures import Fate
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.methods.alone.blending import BORROWED_ROWS
from tailorfed.methods.auto.candidates import Candidate, Family, local_search
from tailorfed.methods.auto.offsets import Offsets
from tailorfed.methods.fine_tuning.fedavg_ft import FedAvgFT
from tailorfed.methods.local import Local
from tailorfed.methods.personal_models.ditto import Ditto

_SPREAD = 0.03  # squared error for each borrowed row, which favours even shares where a client has few rows


@dataclass(frozen=True)
class Tuned(FedAvgFT):
    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return []


@dataclass(frozen=True)
class Pulled(Ditto):
    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.personal_step)]


@dataclass(frozen=True)
class Adjusted(Offsets):
    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        return super().step(work, down, batch, c).but(net=work.net)


def personalizations(model: Architecture, problem: Problem, edition: int) -> list[Candidate]:
    """Returns the candidates, the most needed first. Run folders depend on this list: to change it, add an edition."""
    adjusted = Family(model, Adjusted())
    pulled = Family(model, Pulled())
    return [
        Candidate("alone", Family(model, Local())) if edition == 1 else local_search(model, problem),
        Candidate("shared, with own offsets (lam 10)", adjusted, {"lam": 10}),
        Candidate("shared, as it is", Family(model, Tuned(tune_epochs=0))),
        Candidate("shared, fine-tuned", Family(model, Tuned())),
        Candidate("own, pulled toward shared (lam 0.1)", pulled, {"lam": 0.1}),
        Candidate("own, pulled toward shared (lam 1)", pulled, {"lam": 1}),
    ]


def fixed_standing(first: Record, rounds: int) -> Record:
    """Returns a standing in which each candidate has settled after `rounds`, so that clients catch up with it."""
    is_tried = first.fate == Fate.TRAINING
    return first.but(
        fate=first.fate.masked_fill(is_tried, Fate.SETTLED),
        kept_round=rounds * is_tried,
        prior=_SPREAD * first.prior,
        borrowed=torch.tensor(BORROWED_ROWS[0]),
        is_over=torch.tensor(True),
    )


def reported_standing(standing: Record, round: int, round_cost: float) -> Record:
    """Returns the standing as the report shows it after this round. No rows are borrowed from other clients."""
    is_stopped = standing.kept_round.max() < round
    kept_round = standing.kept_round.clamp(max=round)
    return standing.but(
        fate=standing.fate.masked_fill(kept_round > 0, Fate.UNAFFORDABLE if is_stopped else Fate.TRAINING),
        kept_round=kept_round,
        spent=kept_round.max().double() * round_cost,
        borrowed=torch.tensor(0),
    )
