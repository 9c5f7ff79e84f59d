"""Sums to which every member of a roster must add. They take one exchange each, as no secret is shared out.

    member i sends  x_i + sum_j sign(j - i) PRG(agreed_ij, purpose)

If one member is missing, the masks do not cancel and the server learns nothing. So no two sums under one set of keys
can differ by a member.
"""

from __future__ import annotations

import os

import numpy as np

from tailorfed.privacy.randomness import stream
from tailorfed.privacy.sealing import KeyPair
from tailorfed.privacy.secure_sum import Pieces, SumRefused

_NEIGHBOURS = 16  # on each side of a ring. In a larger team, all 32 would have to side with the server
SECRET_BYTES = 32


class FullMasker:
    """One member's side. Its key serves one roster, and is never stored."""

    def __init__(self) -> None:
        self._keys = KeyPair(os.urandom(32))
        self.public = self._keys.public
        self._roster: dict[int, bytes] | None = None

    def masked(self, roster: Pieces, purpose: str, words: np.ndarray) -> np.ndarray:
        """`roster` has everyone's `public`. Other words need another `purpose`. A last word counts the members."""
        publics = self._publics(roster)
        own = publics.index(self.public)
        masked = np.append(words, 1)
        for other in {(own + shift) % len(publics) for shift in range(-_NEIGHBOURS, _NEIGHBOURS + 1)} - {own}:
            mask = stream(self._keys.agreed_with(publics[other]), f"full sum {purpose}", len(masked))
            (np.add if other > own else np.subtract)(masked, mask, out=masked)
        return masked

    def deal_secret(self, roster: Pieces) -> dict[int, bytes]:
        """A new secret for all members, sealed for each. The first of the roster deals it."""
        self._publics(roster)
        secret = os.urandom(SECRET_BYTES)
        return {seat: self._keys.seal(secret, public) for seat, public in roster.items()}

    def open_secret(self, roster: Pieces, sealed: bytes) -> bytes:
        return self._keys.open(sealed, self._publics(roster)[0])

    def _publics(self, roster: Pieces) -> list[bytes]:
        publics = [roster[seat] for seat in sorted(roster)]
        if self.public not in publics or len(set(publics)) < len(publics):
            raise SumRefused("the roster does not have each member's key once")
        if self._roster not in (None, roster):
            raise SumRefused("this key already has another roster")
        self._roster = dict(roster)
        return publics
