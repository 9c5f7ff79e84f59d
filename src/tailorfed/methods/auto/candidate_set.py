"""All candidates as one architecture: a client's model is a blend with a place for each."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tailorfed.clients.gradient.dry_run import operations_per_row
from tailorfed.clients.gradient.packing import Packing
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods.auto.candidates import Candidate, Family
from tailorfed.models.blend import Blend, BlendArchitecture
from tailorfed.models.local_model import LocalArchitecture
from tailorfed.tasks import Task


def key_of(number: int) -> str:
    """Returns a candidate's name in messages, states and the blend."""
    return f"c{number}"


class CandidateSet(BlendArchitecture):
    def __init__(self, candidates: Sequence[Candidate], given: Architecture, task: Task) -> None:
        """`given` is the user's model."""
        first = candidates[0].family
        self.local_search = first.model if isinstance(first.model, LocalArchitecture) else None  # from edition 2
        modules = {key_of(at): candidate.family.model.module() for at, candidate in enumerate(candidates)}
        super().__init__(Blend(modules, task, rescales=first.is_local_search), key_of(0), first.model)
        self.candidates = tuple(candidates)
        self.task = task
        self.given = given
        self.like = self.initial["shares"].new_zeros(())
        self.families = tuple(dict.fromkeys(candidate.family for candidate in candidates))
        self.shared = {family: Packing(_shared(family), self.like) for family in self.families}
        self.operations = {family: operations_per_row(family.model) for family in self.families}

    def numbers_in(self, family: Family) -> list[int]:
        return [number for number, candidate in enumerate(self.candidates) if candidate.family is family]

    def is_trained(self, family: Family) -> Tensor:
        """Returns which of the packed shared weights follow gradients, unlike batch norm's statistics."""
        marks = Weights({n: torch.full_like(t, n in family.model.trainable) for n, t in _shared(family).items()})
        return Packing(marks, self.like).first > 0


def candidate_set_of(model: Architecture) -> CandidateSet:
    """Returns a plan's model as the `CandidateSet` that `auto` has made it."""
    assert isinstance(model, CandidateSet)
    return model


def _shared(family: Family) -> Weights:
    model = family.model
    method = family.method
    return model.initial.without(method.personal(model)) if method.uplink else Weights()
