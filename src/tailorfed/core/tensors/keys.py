"""Keyed randomness: what is drawn depends on who draws it and when, never on the order of execution."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LOW_32 = 2**32 - 1


def derive_key(*parts: object) -> int:
    """Returns a 62-bit key, which leaves room in an int64 to count steps from it."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 2


def generator(*parts: object) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive_key(*parts)))


@contextmanager
def seeded_torch(key: int) -> Iterator[None]:
    """Seeds PyTorch's generators within this context, and leaves the caller's random stream as it was."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(key)
        if devices:
            torch.cuda.manual_seed_all(key)
        yield


def _scramble(bits: Tensor) -> Tensor:
    # Both factors stay under 2^32 and 2^27, so no product overflows an int64.
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & _LOW_32
    return bits ^ (bits >> 16)


def uniform(key: Tensor, draw: int, shape: Sequence[int], dtype: torch.dtype, first: int = 0) -> Tensor:
    """Returns numbers in [0, 1) that depend only on the key, the draw and each entry's position, from `first` on.

    They are plain integer arithmetic, so every executor and device gets the same ones.
    """
    start = _scramble((_scramble(key & _LOW_32) + (key >> 32) + draw * 0x9E3779B9) & _LOW_32)
    position = torch.arange(first, first + math.prod(shape), device=key.device).view(tuple(shape))
    return (_scramble((position * 0x2545F491 + start) & _LOW_32) >> 8).to(dtype) * 2.0**-24


_CHANNEL_DROPOUT = (functional.dropout1d, functional.dropout2d, functional.dropout3d)


class KeyedDropout(TorchFunctionMode):
    """A context within which dropout draws its masks from a key."""

    def __init__(self, key: Tensor, earlier_draws: int = 0) -> None:
        super().__init__()
        self._key = key
        self.draws = earlier_draws

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not functional.dropout and func not in _CHANNEL_DROPOUT:
            return func(*args, **kwargs)
        values = args[0]
        rate = kwargs["p"]
        if not kwargs["training"] or not 0 < rate < 1:
            return func(*args, **kwargs)
        shape = values.shape if func is functional.dropout else (*values.shape[:2], *[1] * (values.dim() - 2))
        self.draws += 1
        kept = uniform(self._key, -self.draws, shape, values.dtype) >= rate
        return values * (kept.to(values.dtype) / (1 - rate))
