"""How the fields of clients' replies are combined. It is declared, so that the runtime can combine them on the way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tailorfed.core.record import Record
from tailorfed.core.tree import Layout, Tree, flatten, unflatten


@dataclass(frozen=True)
class Sum:
    """The server sees the sum over the clients that replied."""


@dataclass(frozen=True)
class Mean:
    """The server sees the mean, by training rows unless `weighted` is off. Integer counters are rounded."""

    weighted: bool = True


@dataclass(frozen=True)
class Each:
    """The server sees every reply, stacked along a first axis, and in `replies.clients` whose they are."""


Uplink = Mapping[str, Sum | Mean | Each]


@dataclass
class _Field:
    layout: Layout
    kinds: list[tuple[torch.Size, torch.dtype]]
    totals: list[Tensor] = field(default_factory=list)
    weight: float = 0.0
    each: dict[int, list[Tensor]] = field(default_factory=dict)


class Replies:
    """The replies of one round so far. Sums are kept in float64, so the order of arrival hardly shows."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink = dict(uplink)
        self._fields: dict[str, _Field] = {}
        self.clients: list[int] = []
        self.bytes_up = 0
        self.bytes_down = 0  # of the messages that were answered

    def add(self, client: int, rows: int, reply: Record) -> None:
        if vars(reply).keys() != self._uplink.keys():
            raise TypeError(f"the reply has the fields {list(vars(reply))}, but uplink declares {list(self._uplink)}")
        self.clients.append(client)
        for name, rule in self._uplink.items():
            tensors, layout = flatten(getattr(reply, name))
            self.bytes_up += sum(tensor.nbytes for tensor in tensors)
            held = self._field(name, layout, [(tensor.shape, tensor.dtype) for tensor in tensors])
            if isinstance(rule, Each):
                held.each[client] = tensors
            else:
                _accumulate(held, tensors, rows if isinstance(rule, Mean) and rule.weighted else 1)

    def _field(self, name: str, layout: Layout, kinds: list[tuple[torch.Size, torch.dtype]]) -> _Field:
        held = self._fields.get(name) or self._fields.setdefault(name, _Field(layout, kinds))
        if held.layout != layout or held.kinds != kinds:
            raise TypeError(f"the reply's field {name!r} differs in its names or shapes from one client to another")
        return held

    def combined(self) -> Record:
        fields = {name: _combine(held, self._uplink[name]) for name, held in self._fields.items()}
        if any(isinstance(rule, Each) for rule in self._uplink.values()):
            fields["clients"] = torch.tensor(sorted(self.clients))
        return Record(**fields)


def _accumulate(held: _Field, tensors: list[Tensor], weight: float) -> None:
    if not held.totals:
        held.totals = [torch.zeros_like(tensor, dtype=torch.float64) for tensor in tensors]
    if tensors:
        torch._foreach_add_(held.totals, tensors, alpha=weight)
    held.weight += weight


def _combine(held: _Field, rule: Sum | Mean | Each) -> Tree:
    if isinstance(rule, Each):
        in_order = [held.each[client] for client in sorted(held.each)]
        return unflatten([torch.stack(column) for column in zip(*in_order, strict=True)], held.layout)
    totals = [total / held.weight for total in held.totals] if isinstance(rule, Mean) else held.totals
    pairs = zip(totals, held.kinds, strict=True)
    return unflatten([(t if kind.is_floating_point else t.round()).to(kind) for t, (_, kind) in pairs], held.layout)
