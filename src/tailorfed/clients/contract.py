"""What a schedule asks of wherever the clients run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from tailorfed.core.record import Record
from tailorfed.core.tree import Flat
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights

HeldOut = Literal["val", "test"]
ModelSink = Callable[[int, Weights], None]


@dataclass(frozen=True)
class Downlink:
    shared: Record
    each: Callable[[Sequence[int]], Record]  # further fields for these clients, stacked


class States(Protocol):
    """Where a worker keeps its clients' states, as a `Checkpoint` does."""

    def get_flat(self, owner: int, round: int) -> Flat | None: ...

    def put(self, owner: int, round: int, state: Flat) -> None: ...

    def keep(self, round: int) -> None: ...


class Runtime(Protocol):
    @property
    def fallbacks(self) -> list[str]:
        """Why steps ran on the reference executor after all."""

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        """Train `clients`, and combine the replies of those that are `senders`, by the rules of `into` if given."""

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        """For each split, the outputs of these clients' models after `round` on their own rows, client by client.

        `clients` ascend, and `round` is the latest or the kept one. `sink` gets each model. No state changes.
        """

    def keep(self, round: int) -> None:
        """Hold on to the states as they are now, the server's too: this round is the best so far."""

    def flush(self) -> None:
        """Put the clients' states in the run's checkpoint, which is about to be committed."""
