"""The containers of state, messages and work in progress."""

from __future__ import annotations

from typing import Any, Self

from tailorfed.core.tensors.weights import Weights


class Record:
    """Immutable named fields. States, messages, replies and work in progress are all records.

    Args:
        **fields: Each is a tensor, a `Weights` or another record. Numbers go in as tensors.

    Examples:
        >>> import torch
        >>> state = Record(rounds=torch.tensor(0))
        >>> state.but(rounds=state.rounds + 1).rounds, state.rounds
        (tensor(1), tensor(0))
    """

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the record has no field {name!r}, only {', '.join(self.__dict__) or 'none'}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a record cannot be changed; use record.but({name}=...)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.__dict__)})"

    def but(self, **changes: Any) -> Self:
        """Returns a copy with some fields replaced or added."""
        return type(self)(**(self.__dict__ | changes))


class Net(Record):
    """A model in training, which `c.net(weights)` makes.

    Attributes:
        params: The weights that gradients train.
        buffers: Batch-norm statistics, counters, and any other weights that change without gradients.
        moments: The optimizer's state.
    """

    params: Weights
    buffers: Weights
    moments: Record

    @property
    def weights(self) -> Weights:
        """The parameters and the buffers together."""
        return self.params | self.buffers
