"""Helpers for clients that are built on other clients, and for replies that are not combined."""

from __future__ import annotations

from collections.abc import Iterable

from tailorfed.clients.contract import Client, FitRequest, States
from tailorfed.core.contract.uplink import Each, Replies
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import Flat


def empty_replies(client: Client, request: FitRequest) -> Replies:
    """Returns the replies of a method that has no uplink. They only say who took part."""
    replies = client.replies_for(request)
    if senders := list(request.senders):
        replies.add(senders, client.data.train.sizes[senders], Stack.shared(Record(), len(senders)))
    return replies


class ReadOnlyStates:
    """States for a second client, which must not change those of the first. With None it finds no states."""

    def __init__(self, states: States | None) -> None:
        self._states = states

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return None if self._states is None else self._states.get_flat(owner, round)

    def put(self, owner: int, round: int, state: Flat) -> None:
        """Discards the state."""


def kept_apart(fields: Iterable[str]) -> Replies:
    """Returns replies that hold each client's fields separately."""
    return Replies(dict.fromkeys(fields, Each()))


def each_reply(apart: Replies) -> tuple[list[int], Stack]:
    """Returns the senders of replies that were `kept_apart`, and a stack with a lane for each."""
    fields = dict(vars(apart.combined()))
    fields.pop("clients", None)
    return sorted(apart.clients), Stack.along_first_axis(Record(**fields), len(apart.clients))
