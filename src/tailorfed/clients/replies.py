"""Replies that are empty, or that keep each client's fields apart."""

from __future__ import annotations

from collections.abc import Iterable

from tailorfed.clients.contract import Client, FitRequest
from tailorfed.core.contract.uplink import Each, Replies
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack


def empty_replies(client: Client, request: FitRequest) -> Replies:
    """Returns the replies of a method that has no uplink. They only say who took part."""
    replies = client.replies_for(request)
    if senders := list(request.senders):
        replies.add(senders, client.data.train.sizes[senders], Stack.shared(Record(), len(senders)))
    return replies


def kept_apart(fields: Iterable[str]) -> Replies:
    """Returns replies that hold each client's fields separately."""
    return Replies(dict.fromkeys(fields, Each()))


def each_reply(apart: Replies) -> tuple[list[int], Stack]:
    """Returns the senders of replies that were `kept_apart`, and a stack with a lane for each."""
    fields = dict(vars(apart.combined()))
    fields.pop("clients", None)
    return sorted(apart.clients), Stack.along_first_axis(Record(**fields), len(apart.clients))
