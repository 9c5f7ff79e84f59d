"""A sum of which the server sees no summand, and which survives drop-outs. Bonawitz et al., CCS 2017.

    keys     each member makes two key pairs and a seed, for this sum alone
    share    it splits the seed and its masking key among the roster
    mask     it sends  x_i + PRG(seed_i) + sum_j sign(j - i) PRG(agreed_ij),  over the members j that shared
    unmask   of each member that shared, it gives up one share: the seed's if that one's x came, or else the key's

Members are known by their client indices. A member's roster holds the public keys of those in the sum or, in a large
sum, of its neighbours in a `privacy.neighbours.Ring`. `privacy.words` says how numbers are encoded.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tailorfed.core.planning.protection import Protection
from tailorfed.core.tensors.paging import pieces as stretches
from tailorfed.privacy.neighbours import Ring
from tailorfed.privacy.randomness import derived, streaming
from tailorfed.privacy.recovery import SHARE_BYTES, recovered, split
from tailorfed.privacy.sealing import KEY_BYTES, SEAL_BYTES, KeyPair
from tailorfed.privacy.words import decoded, encoded

PUBLIC_BYTES = 2 * KEY_BYTES
SEALED_BYTES = 2 * SHARE_BYTES + SEAL_BYTES

Pieces = Mapping[int, bytes]  # by client index
_Mask = tuple[np.ufunc, Callable[[int], np.ndarray]]  # whether it is added or subtracted, and its next words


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
            seeds, keys = (split(secret, needed, len(public_keys)) for secret in (self._seed, self._key))
            self.vows.sent = {
                client: self._sealing.seal(seed + key, public_keys[client][:KEY_BYTES])
                for client, seed, key in zip(sorted(public_keys), seeds, keys, strict=True)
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
        others = {client: public_keys[client] for client in received if client != index}
        masked = words.copy()
        _apply(masked, [(np.add, streaming(self._seed, "own mask")), *_pair_masks(self._masking, index, others)])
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


def cohort_hash(survivors: Collection[int]) -> str:
    """Returns a short name for the set of members whose vectors are in a sum."""
    return hashlib.sha256(str(sorted(survivors)).encode()).hexdigest()[:16]


def routed(sent: Mapping[int, Pieces]) -> dict[int, dict[int, bytes]]:
    """Regroups pieces that are listed by sender into pieces by receiver. Only those that sent any get some."""
    by_receiver = _by_receiver(sent)
    return {receiver: by_receiver[receiver] for receiver in sent}


def _by_receiver(sent: Mapping[int, Pieces]) -> dict[int, dict[int, bytes]]:
    received: dict[int, dict[int, bytes]] = {}
    for sender, pieces in sent.items():
        for receiver, piece in pieces.items():
            received.setdefault(receiver, {})[sender] = piece
    return received


def unmasked(
    protection: Protection,
    public_keys: Pieces,
    survivors: Collection[int],
    total: np.ndarray,
    given: Mapping[int, Pieces],
) -> np.ndarray:
    """Returns the sum of the numbers that went through `to_words`."""
    return decoded(unmasked_words(protection, public_keys, survivors, total.copy(), given), wide=False)


def unmasked_words(
    protection: Protection,
    public_keys: Pieces,
    survivors: Collection[int],
    total: np.ndarray,
    given: Mapping[int, Pieces],
) -> np.ndarray:
    """Takes the masks off the `total` of the survivors' words, in place. `given` are the answers to `unmask`."""
    if len(given) < (needed := protection.shares_needed(len(public_keys))):
        raise SumRefused(f"only {len(given)} members gave their shares, and it needs {needed}")
    ring = Ring(public_keys, protection.min_members)
    masks: list[_Mask] = []
    for client, shares in _by_receiver(given).items():
        roster = sorted(ring.neighbours(client))
        secret = _secret_of(roster, shares, protection.shares_needed(len(roster)))
        if client in survivors:
            masks.append((np.subtract, streaming(secret, "own mask")))
        else:  # its own masks would have cancelled those of the survivors
            others = {other: public_keys[other] for other in roster if other in survivors}
            masks += _pair_masks(KeyPair(secret), client, others)
    _apply(total, masks)
    return counted_words(total, len(survivors))


def _secret_of(roster: Sequence[int], shares: Pieces, needed: int) -> bytes:
    """Recovers one member's secret from the `shares` that members of its roster have given."""
    held = [(place, shares[client]) for place, client in enumerate(roster, start=1) if client in shares][:needed]
    if len(held) < needed:
        raise SumRefused(f"only {len(held)} of a member's neighbours gave their shares, and it needs {needed}")
    return recovered([place for place, _ in held], [share for _, share in held])


def _pair_masks(keys: KeyPair, index: int, others: Pieces) -> list[_Mask]:
    return [
        (np.add if client > index else np.subtract, streaming(keys.agreed_with(public[KEY_BYTES:]), "pair mask"))
        for client, public in others.items()
    ]


def _apply(words: np.ndarray, masks: Sequence[_Mask]) -> None:
    for (stretch,) in stretches(words):
        for operation, next_words in masks:
            operation(stretch, next_words(len(stretch)), out=stretch)
