"""The containers of state, messages and work in progress."""

from __future__ import annotations

from typing import Any, Self

from tailorfed.core.weights import Weights


class Record:
    """Immutable named fields, each a tensor, a `Weights` or another record."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the record has no field {name!r}, only {', '.join(self.__dict__) or 'none'}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a record cannot be changed; use record.but({name}=...)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.__dict__)})"

    def but(self, **changes: Any) -> Self:
        """A copy with some fields replaced or added."""
        return type(self)(**(self.__dict__ | changes))


class Net(Record):
    """A model in training. `c.net(weights)` makes one."""

    params: Weights  # what gradients train
    buffers: Weights  # batch-norm statistics, counters, and other weights that no gradient trains
    moments: Record  # the optimizer's state

    @property
    def weights(self) -> Weights:
        return self.params | self.buffers
