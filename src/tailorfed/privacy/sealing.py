"""Secrets from one member to another, by way of the coordinator: X25519, HKDF and AES-GCM."""

from __future__ import annotations

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tailorfed.privacy.randomness import derived

KEY_BYTES = 32
_NONCE_BYTES = 12
_TAG_BYTES = 16
SEAL_BYTES = _NONCE_BYTES + _TAG_BYTES  # that sealing adds


class KeyPair:
    """A key pair derived from a secret. Its methods raise `ValueError` for an invalid key or a changed seal."""

    def __init__(self, secret: bytes) -> None:
        self._private = X25519PrivateKey.from_private_bytes(derived(secret, "key pair"))
        self.public = self._private.public_key().public_bytes_raw()
        self._agreed: dict[bytes, bytes] = {}  # a survey masks every answer with the same neighbours

    def agreed_with(self, public: bytes) -> bytes:
        if public not in self._agreed:
            self._agreed[public] = self._private.exchange(X25519PublicKey.from_public_bytes(public))
        return self._agreed[public]

    def seal(self, content: bytes, receiver: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher(receiver).encrypt(nonce, content, self.public + receiver)

    def open(self, sealed: bytes, sender: bytes) -> bytes:
        try:
            return self._cipher(sender).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], sender + self.public)
        except InvalidTag:
            raise ValueError("a secret from another member was changed on the way") from None

    def _cipher(self, other: bytes) -> AESGCM:
        return AESGCM(derived(self.agreed_with(other), "sealing"))
