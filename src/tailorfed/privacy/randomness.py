"""Randomness that nobody can predict. None of it comes from the run's seed."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri


def derived(secret: bytes, purpose: str) -> bytes:
    """Returns a key for one purpose, derived from the secret by HKDF."""
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(SHA256(), 32, salt=None, info=f"tailorfed 1 {purpose}".encode()).derive(secret)


def stream(secret: bytes, purpose: str, count: int) -> np.ndarray:
    """Returns 64-bit words, from AES in counter mode."""
    return streaming(secret, purpose)(count)


def streaming(secret: bytes, purpose: str) -> Callable[[int], np.ndarray]:
    """Returns a function that gives the next so many words of `stream`."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    encryptor = Cipher(algorithms.AES(derived(secret, purpose)), modes.CTR(bytes(16))).encryptor()
    return lambda count: np.frombuffer(encryptor.update(bytes(8 * count)), "<i8")


def uniform(count: int, secret: bytes | None = None, purpose: str = "") -> np.ndarray:
    """Returns numbers between 0 and 1: from the system, or with a `secret` the same ones at every call."""
    words = np.frombuffer(os.urandom(8 * count), "<i8") if secret is None else stream(secret, purpose, count)
    return ((words.view("<u8") >> np.uint64(12)) + 0.5) * 2.0**-52


def gaussian(count: int) -> np.ndarray:
    """Returns standard normal numbers."""
    return ndtri(uniform(count))


def poisson_sample(among: np.ndarray, rate: float, secret: bytes | None = None, purpose: str = "") -> np.ndarray:
    """Returns a sample of the indices `among`, in which each is included independently with the chance `rate`."""
    return among[uniform(int(among.max(initial=-1)) + 1, secret, purpose)[among] < rate]
