"""Sums to which every member of a roster must add. They take one exchange each, as no secret is shared out.

    member i sends  x_i + sum_j sign(j - i) PRG(agreed_ij, purpose)

If one member is missing, the masks do not cancel and the server learns nothing. So no two sums under one set of keys
can differ by a member.
"""

from __future__ import annotations

import os

import numpy as np

from tailorfed.privacy.neighbours import around
from tailorfed.privacy.randomness import stream
from tailorfed.privacy.sealing import KeyPair
from tailorfed.privacy.secure_sum import Pieces, SumRefused

_NEIGHBOURS = 16  # on each side of a ring. In a larger team, all 32 would have to side with the server
SECRET_BYTES = 32


def known_to(position: int, members: int) -> set[int]:
    """Returns the positions whose keys this member needs: its neighbours, and the first, who deals a secret to all."""
    return set(range(members)) if position == 0 else {0, *around(position, members, _NEIGHBOURS)}


class FullMasker:
    """One member's side. Its key serves one roster, and is never stored."""

    def __init__(self) -> None:
        self._keys = KeyPair(os.urandom(32))
        self.public = self._keys.public
        self._public_keys: dict[int, bytes] | None = None

    def masked(self, public_keys: Pieces, purpose: str, words: np.ndarray, members: int = 0) -> np.ndarray:
        """Returns the words with this member's masks added, and a last word that counts the members.

        `public_keys` has every member's public key or, if the number of `members` is given, those that are `known_to`
        this one, by position. Other words need another `purpose`.
        """
        listed = self._publics(public_keys)
        publics = public_keys if members else dict(enumerate(listed))
        position = next(place for place, public in publics.items() if public == self.public)
        neighbours = around(position, members or len(publics), _NEIGHBOURS)
        if members and (members < len(publics) or not neighbours <= publics.keys()):
            raise SumRefused("the roster lacks this member's neighbours")
        masked = np.append(words, 1)
        for other in neighbours - {position}:
            mask = stream(self._keys.agreed_with(publics[other]), f"full sum {purpose}", len(masked))
            (np.add if other > position else np.subtract)(masked, mask, out=masked)
        return masked

    def deal_secret(self, public_keys: Pieces) -> dict[int, bytes]:
        """Returns a new secret that all members share, sealed for each. The roster's first member deals it."""
        self._publics(public_keys)
        secret = os.urandom(SECRET_BYTES)
        return {client: self._keys.seal(secret, public) for client, public in public_keys.items()}

    def open_secret(self, public_keys: Pieces, sealed: bytes) -> bytes:
        return self._keys.open(sealed, self._publics(public_keys)[0])

    def _publics(self, public_keys: Pieces) -> list[bytes]:
        publics = [public_keys[client] for client in sorted(public_keys)]
        if self.public not in publics or len(set(publics)) < len(publics):
            raise SumRefused("the roster does not have each member's key once")
        if self._public_keys not in (None, public_keys):
            raise SumRefused("this key already has another roster")
        self._public_keys = dict(public_keys)
        return publics
