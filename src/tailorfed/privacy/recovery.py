"""Recovers many secrets from the shares of the same members, as `Shamir.combine` of PyCryptodome would one by one.

That function works out the Lagrange weights anew for each secret, so a sum's cost would be cubic in its members.
The weights depend only on who gives the shares. Numbers are polynomials over GF(2), modulo x^128 + x^7 + x^2 + x + 1.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

SHARE_BYTES = 16
_BITS = 8 * SHARE_BYTES
_MODULUS = 1 << _BITS | 0x87


def recovered(places: Sequence[int], shares: Sequence[bytes]) -> bytes:
    """Returns the secret. `places` are the numbers that `Shamir.split` gave these `shares`."""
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
