"""Vectors that can be added without being read: TenSEAL's CKKS, with a secret key that only members hold."""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any

import numpy as np
import tenseal

# SEAL refuses parameters below 128 bits of security. Sums have 80 bits, of which 46 are after the point.
_DEGREE = 4096
_PRIME_BITS = [40, 40, 29]
_SCALE = 2.0**46
_SLOTS = _DEGREE // 2
_PIECE_BYTES = 2 * _DEGREE * 2 * 8 + 1024  # a ciphertext that does not compress, and its length
_GRID = 2.0**-28  # far above the scheme's error, so that zeros and counts come back exact
MOST_KEY_BYTES = 3 * _DEGREE * 8 + 2048


def shape_for(size: int) -> tuple[int, int]:
    """Returns the shape of the bytes that an encrypted vector of this size takes."""
    return -(-size // _SLOTS), _PIECE_BYTES


class SecretKey:
    def __init__(self, stored: bytes | None = None) -> None:
        """Loads a stored key, or makes a new one. Raises `ValueError` if `stored` is no key."""
        self._context = _new_context() if stored is None else tenseal.context_from(stored, n_threads=1)
        left_out = {"save_public_key": False, "save_galois_keys": False, "save_relin_keys": False}
        self.stored: bytes = stored or self._context.serialize(save_secret_key=True, **left_out)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.stored).hexdigest()[:16]

    def encrypt(self, vector: np.ndarray) -> np.ndarray:
        return _packed([tenseal.ckks_vector(self._context, part) for part in _parts(vector)])

    def decrypt(self, packed: np.ndarray, size: int) -> np.ndarray:
        values = np.concatenate([piece.decrypt() for piece in _unpacked(self._context, packed)])
        return np.rint(values[:size] / _GRID) * _GRID


class EncryptedSum:
    """The server's side, which adds ciphertexts without the members' key."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []

    def add(self, packed: np.ndarray) -> None:
        """Adds a ciphertext. If it is not a vector under the scheme, raises `ValueError` and changes nothing."""
        pieces = _unpacked(_keyless_context(), packed)
        try:
            for piece, total in zip(pieces, self._pieces, strict=False):
                piece.add_(total)
        except RuntimeError as error:
            raise ValueError(f"its ciphertext cannot be added ({error})") from None
        self._pieces = pieces

    def add_plain(self, vector: np.ndarray) -> None:
        """Adds a plain vector to the first entries."""
        for piece, part in zip(self._pieces, _parts(vector), strict=False):
            piece.add_(part)

    def packed(self) -> np.ndarray:
        return _packed(self._pieces)


def _new_context(kind: Any = tenseal.ENCRYPTION_TYPE.SYMMETRIC) -> Any:
    parameters = {"coeff_mod_bit_sizes": _PRIME_BITS, "encryption_type": kind, "n_threads": 1}
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, _DEGREE, **parameters)
    context.global_scale = _SCALE
    return context


@cache
def _keyless_context() -> Any:
    context = _new_context(tenseal.ENCRYPTION_TYPE.ASYMMETRIC)  # only this kind can drop its secret key
    context.make_context_public()
    return context


def _parts(vector: np.ndarray) -> list[list[float]]:
    return np.pad(vector, (0, -len(vector) % _SLOTS)).reshape(-1, _SLOTS).tolist()


def _packed(pieces: list[Any]) -> np.ndarray:
    """Returns the ciphertexts as rows of one length, so that an upload's shape is known before it comes."""
    packed = np.zeros((len(pieces), _PIECE_BYTES), np.uint8)
    for row, piece in zip(packed, pieces, strict=True):
        content = piece.serialize()
        row[: 4 + len(content)] = np.frombuffer(len(content).to_bytes(4, "little") + content, np.uint8)
    return packed


def _unpacked(context: Any, packed: np.ndarray) -> list[Any]:
    pieces = []
    for row in packed:
        try:
            piece = tenseal.ckks_vector_from(context, row[4 : 4 + int.from_bytes(row[:4], "little")].tobytes())
        except (ValueError, RuntimeError):
            raise ValueError("its ciphertext cannot be read") from None
        forms = [(part.scale, part.size(), part.coeff_modulus_size()) for part in piece.ciphertext()]
        if piece.size() != _SLOTS or forms != [(_SCALE, 2, len(_PRIME_BITS) - 1)]:
            raise ValueError("its ciphertext has other parameters than the team's")
        pieces.append(piece)
    return pieces
