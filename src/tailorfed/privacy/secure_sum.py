"""A sum of which the server sees no summand, and which survives drop-outs. Bonawitz et al., CCS 2017.

    keys     each member makes two key pairs and a seed, for this sum alone
    share    it splits the seed and its masking key among the roster
    mask     it sends  x_i + PRG(seed_i) + sum_j sign(j - i) PRG(agreed_ij),  over the members j that shared
    unmask   of each member that shared, it gives up one share: the seed's if that one's x came, or else the key's

Members are known by their client indices. The roster holds the public keys of those in the sum. `privacy.words` says
how numbers are encoded.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from pydantic import BaseModel, ConfigDict, Field

from tailorfed.core.planning.protection import Protection
from tailorfed.privacy.randomness import derived, stream
from tailorfed.privacy.recovery import SHARE_BYTES, recovered
from tailorfed.privacy.sealing import KEY_BYTES, SEAL_BYTES, KeyPair
from tailorfed.privacy.words import decoded, encoded

PUBLIC_BYTES = 2 * KEY_BYTES
SEALED_BYTES = 2 * SHARE_BYTES + SEAL_BYTES

Pieces = Mapping[int, bytes]  # by client index


class SumRefused(ValueError):
    """Going on could reveal a summand, or would give a wrong sum."""


def to_words(summand: np.ndarray) -> np.ndarray:
    """Returns a summand in range as words. A last word counts the summands, to show whether all masks came off."""
    return np.append(encoded(summand, wide=False), 1)


def counted_words(words: np.ndarray, summands: int) -> np.ndarray:
    """Returns a sum's words without the last, after checking that it counts `summands`."""
    if words[-1] != summands:
        raise SumRefused("the masks did not cancel, so a member sent a false share or vector")
    return words[:-1]


def from_words(words: np.ndarray, summands: int) -> np.ndarray:
    return decoded(counted_words(words, summands), wide=False)


class Commitments(BaseModel):
    """What a member has answered in one sum. It stores them before it sends, and then answers no other way."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="hex", val_json_bytes="hex", serialize_by_alias=True)

    public_keys: dict[int, bytes] | None = Field(default=None, alias="roster")
    sent: dict[int, bytes] = {}
    received: dict[int, bytes] | None = None
    survivors: list[int] | None = None


class Masker:
    """One member's side of one sum. Each stage may be repeated, with the same arguments."""

    def __init__(self, protection: Protection, secret: bytes | None = None, vows: Commitments | None = None) -> None:
        self._protection = protection
        self.secret = secret or os.urandom(32)
        self.vows = vows or Commitments()
        self._seed, self._key = (derived(self.secret, purpose)[:SHARE_BYTES] for purpose in ("seed", "masking"))
        self._sealing = KeyPair(self.secret)
        self._masking = KeyPair(self._key)
        self.public = self._sealing.public + self._masking.public

    def share(self, public_keys: Pieces) -> Pieces:
        """Returns a sealed pair of shares for each member of the roster, which holds everyone's public keys."""
        if self.vows.public_keys is None:
            if self.public not in public_keys.values() or len(set(public_keys.values())) < len(public_keys):
                raise SumRefused("the roster does not have each member's keys once")
            self._check_count(len(public_keys), len(public_keys))
            needed = self._protection.shares_needed(len(public_keys))
            seeds, keys = (Shamir.split(needed, len(public_keys), secret) for secret in (self._seed, self._key))
            self.vows.sent = {
                client: self._sealing.seal(seed + key, public_keys[client][:KEY_BYTES])
                for client, (_, seed), (_, key) in zip(sorted(public_keys), seeds, keys, strict=True)
            }
            self.vows.public_keys = dict(public_keys)
        if self.vows.public_keys != public_keys:
            raise SumRefused("this sum already has another roster")
        return self.vows.sent

    def mask(self, received: Pieces, words: np.ndarray) -> np.ndarray:
        """Returns the masked words. `received` are the shares sealed for this member, from all that shared."""
        public_keys = self.vows.public_keys or {}
        index = next((client for client, public in public_keys.items() if public == self.public), None)
        if index is None or index not in received or not received.keys() <= public_keys.keys():
            raise SumRefused("the shares are not those of the roster")
        if self.vows.received not in (None, received):
            raise SumRefused("this sum was already masked for other members")
        self._check_count(len(received), len(public_keys))
        self._opened(received)  # only members that truly shared may count
        self.vows.received = dict(received)
        masked = words + stream(self._seed, "own mask", len(words))
        _add_pairs(
            masked, self._masking, index, {client: public_keys[client] for client in received if client != index}
        )
        return masked

    def unmask(self, survivors: Collection[int]) -> Pieces:
        """Returns one share of each member: of its seed if it is among the `survivors`, and else of its key."""
        received = self.vows.received or {}
        survivors = sorted(set(survivors))
        if not set(survivors) <= received.keys():
            raise SumRefused("the survivors are not among those that shared")
        if self.vows.survivors not in (None, survivors):
            raise SumRefused("this sum was already unmasked for other survivors")
        self._check_count(len(survivors), len(self.vows.public_keys or {}))
        self.vows.survivors = survivors
        both = self._opened(received)
        return {
            client: pair[:SHARE_BYTES] if client in survivors else pair[SHARE_BYTES:] for client, pair in both.items()
        }

    def _opened(self, received: Pieces) -> dict[int, bytes]:
        public_keys = self.vows.public_keys or {}
        return {
            client: self._sealing.open(piece, public_keys[client][:KEY_BYTES]) for client, piece in received.items()
        }

    def _check_count(self, count: int, members: int) -> None:
        if count < (needed := self._protection.summands_needed(members)):
            raise SumRefused(f"only {count} members are left in the sum, and it needs {needed}")


def routed(sent: Mapping[int, Pieces]) -> dict[int, dict[int, bytes]]:
    """Regroups pieces that are listed by sender into pieces by receiver."""
    return {receiver: {sender: pieces[receiver] for sender, pieces in sent.items()} for receiver in sent}


def unmasked(
    protection: Protection,
    public_keys: Pieces,
    survivors: Collection[int],
    total: np.ndarray,
    given: Mapping[int, Pieces],
) -> np.ndarray:
    """Returns the sum of the numbers that went through `to_words`."""
    return decoded(unmasked_words(protection, public_keys, survivors, total, given), wide=False)


def unmasked_words(
    protection: Protection,
    public_keys: Pieces,
    survivors: Collection[int],
    total: np.ndarray,
    given: Mapping[int, Pieces],
) -> np.ndarray:
    """Removes the masks from the `total` of the survivors' words. `given` is what members answered to `unmask`."""
    if len(given) < (needed := protection.shares_needed(len(public_keys))):
        raise SumRefused(f"only {len(given)} members gave their shares, and it needs {needed}")
    place = {client: number for number, client in enumerate(sorted(public_keys), start=1)}
    givers = sorted(given)[:needed]
    total = total.copy()
    for client in given[givers[0]]:
        secret = recovered([place[giver] for giver in givers], [given[giver][client] for giver in givers])
        if client in survivors:
            total -= stream(secret, "own mask", len(total))
        else:  # its own masks would have cancelled those of the survivors
            _add_pairs(total, KeyPair(secret), client, {other: public_keys[other] for other in survivors})
    return counted_words(total, len(survivors))


def _add_pairs(words: np.ndarray, keys: KeyPair, index: int, others: Pieces) -> None:
    for client, public in others.items():
        mask = stream(keys.agreed_with(public[KEY_BYTES:]), "pair mask", len(words))
        (np.add if client > index else np.subtract)(words, mask, out=words)
