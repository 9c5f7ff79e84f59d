"""What every remedy is: settings, and pure functions of one client's state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.architecture import Pass
from tailorfed.core.batch import Batch, Examples
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.record import Net, Record
from tailorfed.core.settings import check_settings
from tailorfed.core.weights import Weights
from tailorfed.streams.concepts import Change


@dataclass(frozen=True)
class Remedy:
    """As it stands it does nothing. `c.train` is the round's new rows."""

    name: ClassVar[str] = "none"
    in_steps: ClassVar[bool] = False  # whether steps need `given`
    needs_changes: ClassVar[bool] = False  # whether it does nothing until a concept ends

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, c: ClientContext) -> Record:
        return Record()

    def after(self, state: Record, change: Change, weights: Weights, c: ClientContext) -> Record:
        """`weights` are the client's model as it was when the change began."""
        return state

    def rows(self, state: Record, rows: Examples, c: ClientContext) -> Examples:
        """What the round trains on."""
        return rows

    def learn(self, state: Record, positions: Tensor, outputs: Tensor, c: ClientContext) -> Record:
        """`positions` are the new rows' in the stream, and `outputs` what was predicted for them."""
        return state

    def given(self, state: Record, c: ClientContext) -> Record:
        """What the round's steps know of the state. Its shapes are the same for all clients."""
        return Record()

    def penalty(self, given: Record, run: Pass, net: Net, batch: Batch, c: StepContext) -> Tensor | float:
        """It is added to every loss that the method differentiates."""
        return 0.0


def joined(first: Examples, second: Examples) -> Examples:
    return Examples(torch.cat([first.x, second.x]), torch.cat([first.y, second.y]))


def picked(rows: Record, which: Tensor | np.ndarray) -> Record:
    """Of a record whose fields all have an entry for each row."""
    return Record(**{name: values[which] for name, values in vars(rows).items()})


def into_reservoir(held: Record, new: Record, seen: int, size: int, random: np.random.Generator) -> Record:
    """Row t > size takes a random place with probability size / t, so that all are equally likely to be held."""
    count = len(held.x)
    coming = len(new.x)
    places = list(range(count))
    for row, place in enumerate(random.integers(seen + 1 + np.arange(coming)).tolist(), start=count):
        if len(places) < size:
            places.append(row)
        elif place < size:
            places[place] = row
    both = Record(**{name: torch.cat([values, getattr(new, name)]) for name, values in vars(held).items()})
    return picked(both, np.array(places, np.int64))
