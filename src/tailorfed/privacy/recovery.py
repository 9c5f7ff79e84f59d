"""Shamir's secret sharing, with the shares of PyCryptodome's `Shamir`, against which it is tested.

That class would take most of a sum's time. It works out the Lagrange weights anew for each secret, although they
depend only on who gives the shares. Numbers are polynomials over GF(2), modulo x^128 + x^7 + x^2 + x + 1.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

SHARE_BYTES = 16
_BITS = 8 * SHARE_BYTES
_MODULUS = 1 << _BITS | 0x87


def split(secret: bytes, needed: int, count: int) -> list[bytes]:
    """Returns the shares for the places 1 to `count`. Any `needed` of them give the secret, and fewer tell nothing."""
    coefficients = [*(int.from_bytes(os.urandom(SHARE_BYTES)) for _ in range(needed - 1)), int.from_bytes(secret)]
    shares = []
    for place in range(1, count + 1):
        value = 0
        for coefficient in coefficients:  # by Horner's rule
            value = _product(value, place) ^ coefficient
        shares.append(value.to_bytes(SHARE_BYTES))
    return shares


def recovered(places: Sequence[int], shares: Sequence[bytes]) -> bytes:
    """Returns the secret, from the `shares` that `split` gave to these `places`."""
    secret = 0
    for weight, share in zip(_weights(tuple(places)), shares, strict=True):
        secret ^= _product(int.from_bytes(share), weight)
    return secret.to_bytes(SHARE_BYTES)


@functools.lru_cache(maxsize=64)
def _weights(places: tuple[int, ...]) -> list[int]:
    weights = []
    for place in places:
        others = [other for other in places if other != place]
        above = functools.reduce(_product, others, 1)
        below = functools.reduce(_product, (other ^ place for other in others), 1)
        weights.append(_product(above, _inverse(below)))
    return weights


def _product(a: int, b: int) -> int:
    total = 0
    while b:
        if b & 1:
            total ^= a
        b >>= 1
        a <<= 1
        if a >> _BITS:
            a ^= _MODULUS
    return total


def _inverse(a: int) -> int:
    """Uses Euclid's algorithm. Throughout, `rest` is `factor` times a, and `other_rest` is `other_factor` times a."""
    rest, factor = a, 1
    other_rest, other_factor = _MODULUS, 0
    while rest != 1:
        if rest.bit_length() < other_rest.bit_length():
            rest, other_rest = other_rest, rest
            factor, other_factor = other_factor, factor
        shift = rest.bit_length() - other_rest.bit_length()
        rest ^= other_rest << shift
        factor ^= other_factor << shift
    return factor
