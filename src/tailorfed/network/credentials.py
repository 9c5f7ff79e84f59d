"""Invitations and credentials. Secrets are random, are stored hashed or for their owner alone, and are never logged."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from tailorfed.errors import InputError
from tailorfed.store.files import write_atomically

_PREFIX = "tailorfed1."


def new_secret() -> str:
    return secrets.token_hex(24)


def hashed(secret: str) -> str:
    """Returns the SHA-256 of a secret. Secrets are long and random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def secret_in(path: Path) -> str:
    """Returns the secret in the file. An absent or empty file gets a new one."""
    if not path.exists() or not path.read_bytes().strip():
        write_atomically(path, new_secret() + "\n", private=True)
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()


@dataclass(frozen=True)
class Address:
    """A server's URL, and the certificate that identifies it."""

    url: str
    fingerprint: str  # SHA-256 of the one certificate to trust
    check_name: bool = False  # that certificate also vouches for other hosts, so the host's name must match


@dataclass(frozen=True)
class Invitation:
    """A server's address and a secret that one member can use once, which travel as one line of text."""

    address: Address
    secret: str = field(repr=False)

    def text(self) -> str:
        parts = [self.address.url, self.address.fingerprint, self.address.check_name, self.secret]
        return _PREFIX + base64.urlsafe_b64encode(json.dumps(parts).encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Invitation:
        text = "".join(text.split()).strip("'\"")  # mail wraps long lines
        if not text.startswith(_PREFIX):
            later = text.startswith("tailorfed") and text[9:10].isdecimal()
            mend = "Upgrade tailorfed." if later else f"It comes first, and begins with {_PREFIX!r}."
            raise InputError(f"That is no invitation that this tailorfed can read. {mend}")
        try:
            url, fingerprint, check_name, secret = json.loads(base64.urlsafe_b64decode(text[len(_PREFIX) :] + "=="))
            is_whole = url.startswith("https://") and len(bytes.fromhex(fingerprint)) == 32 and bytes.fromhex(secret)
        except (ValueError, TypeError, AttributeError):
            is_whole = False
        if not is_whole:
            raise InputError("The invitation is cut short or changed. Copy it again, whole.")
        return cls(Address(url, fingerprint, bool(check_name)), secret)
