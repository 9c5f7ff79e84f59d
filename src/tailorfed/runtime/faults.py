"""Turning what goes wrong inside a method into a message that says where."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from tailorfed.core.tree import Tree, flatten, unflatten
from tailorfed.errors import InputError

# These are the machine's faults or the user's, not a method's, and they stop the whole run.
NOT_THE_METHODS = (OSError, sqlite3.Error, MemoryError, InputError)


class MethodError(Exception):
    """One method cannot go on. The others of a comparison can."""


class DivergedError(ArithmeticError):
    def __init__(self, what: str = "its weights") -> None:
        super().__init__(f"{what} are no longer finite. Lower --lr, or the weight of the method's penalty.")


def method_error(method: str, client: str | None, round: int, cause: BaseException) -> MethodError:
    place = "on the server" if client is None else f"at client {client!r}"
    reason = str(cause) if isinstance(cause, DivergedError) else f"{type(cause).__name__}: {cause}"
    return MethodError(f"{method} failed in round {round} {place}: {reason}")


@contextmanager
def on_server(method: str, round: int) -> Iterator[None]:
    try:
        yield
    except (*NOT_THE_METHODS, MethodError):
        raise
    except Exception as error:
        raise method_error(method, None, round, error) from error


def check_finite(tensors: list[Tensor], what: str = "its weights") -> None:
    for tensor in tensors:
        # A sum is the quickest test, but it can overflow where no entry does.
        if tensor.is_floating_point() and not math.isfinite(tensor.sum()) and not tensor.isfinite().all():
            raise DivergedError(what)


def settled(state: Tree) -> Tree:
    """Checked state, laid out in memory as it would be after a save and a load: layout can change rounding."""
    tensors, layout = flatten(state)
    check_finite(tensors)
    if all(map(_owns_dense_memory, tensors)):
        return state
    dense = [t if _owns_dense_memory(t) else t.detach().clone(memory_format=torch.contiguous_format) for t in tensors]
    return unflatten(dense, layout)


def _owns_dense_memory(tensor: Tensor) -> bool:
    return tensor._base is None and tensor.is_contiguous() and not tensor.requires_grad
