"""Adds up the members' validation tallies: in the open, or by a secure sum."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.network.protocol import scores_of
from tailorfed.network.transport.secure_sums import SecureSum, Vector
from tailorfed.privacy.secure_sum import SumRefused


@dataclass(frozen=True)
class TallySum:
    """The sum of one method's validation tallies, as the engine's `Scores` takes it."""

    sums: np.ndarray | None = None  # None if there is none to be had
    clients: frozenset[int] | None = None  # whose it is, if it was hidden


def record_open_tallies(team: TrainingTeam, label: str, tallies: Mapping[int, Tensor]) -> None:
    """Stores each member's latest tally. One that is absent later counts with it, so that rounds stay comparable."""
    table = torch.zeros(len(team.progress.clients), team.tally_size, dtype=torch.float64)
    if (earlier := team.store.tallies.get(label)) is not None:
        table[: len(earlier)] = earlier
    for client, tally in tallies.items():
        if tally.any() and not table[client].any():  # earlier rounds were scored without this member
            team.progress.run.methods[label].best = None
        table[client] = tally
    team.store.tallies[label] = table


def sum_open_tallies(team: TrainingTeam, label: str) -> TallySum:
    """Returns the sum of the members' latest open tallies."""
    table = team.store.tallies.get(label)
    return TallySum() if table is None else TallySum(table.sum(dim=0).numpy())


class HiddenTallies:
    """The tallies that members have offered to a secure sum.

    Args:
        team: The team.
        keys: The public keys that were offered, by client.
        unscored: For each method that was scored, the clients that have no score for it.
    """

    def __init__(self, team: TrainingTeam, keys: Mapping[int, bytes], unscored: Mapping[str, Collection[int]]) -> None:
        self._team = team
        self._keys = keys
        self._unscored = {
            label: clients
            for label, clients in unscored.items()
            if len(keys.keys() - {*clients}) >= team.fewest_members
        }

    @property
    def vectors(self) -> dict[str, Vector]:
        """The tallies that enough members have, as vectors of a sum."""
        size = self._team.tally_size
        return {scores_of(label): Vector(size, empty_at=clients) for label, clients in self._unscored.items()}

    def from_totals(self, totals: Mapping[str, np.ndarray], survivors: set[int]) -> dict[str, TallySum]:
        """Returns each method's part of the totals of a sum that had `vectors` in it."""
        return {
            label: TallySum(totals[scores_of(label)], frozenset(survivors.difference(clients)))
            for label, clients in self._unscored.items()
            if scores_of(label) in totals
        }

    def sum(self) -> dict[str, TallySum]:
        """Runs a secure sum of the tallies alone, and returns the sums by method."""
        team = self._team
        if not self._unscored:
            return {}
        secure = SecureSum(team.channel(), str(team.progress.step), "scores", self.vectors, team.sum_rules)
        try:
            return self.from_totals(secure.totals(self._keys), secure.survivors)
        except SumRefused as error:
            team.home.audit("coordinator", "left a round unscored", team.id, f"round {team.round}: {error}")
            return {}
