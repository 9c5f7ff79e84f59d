"""A member's side of an encrypted team: its copy of the key, and the server's steps, which it takes itself."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import torch

from tailorfed.clients.faults import as_if_reloaded
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.search import sharing_plan
from tailorfed.core.tensors.record import Record
from tailorfed.network.protocol import Exchange
from tailorfed.privacy.ckks import SecretKey
from tailorfed.privacy.envelope import Envelope
from tailorfed.privacy.sealing import KeyPair
from tailorfed.store.files import damaged, read_json, sync_folder, write_json

FORMAT = 1


class KeyRing:
    """This member's key pair and its copy of the team's key. It raises `ValueError` where it refuses."""

    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self._path = path
        self._say = say
        self._key = None
        if not path.exists():
            self._secret = os.urandom(32)
            self._save()
        stored = read_json(path, FORMAT, ["secret", "key"])
        try:
            self._secret = bytes.fromhex(stored["secret"])
            self._key = SecretKey(bytes.fromhex(stored["key"])) if stored["key"] else None
        except (ValueError, TypeError) as error:
            raise damaged(path, error) from None
        self._pair = KeyPair(self._secret)

    @property
    def key(self) -> SecretKey:
        if self._key is None:
            raise ValueError("this member was never given the team's key")
        return self._key

    def answer(self, kind: str, asked: Exchange) -> Exchange:
        if kind == "greet":
            return Exchange(pieces={0: self._pair.public})
        if kind == "admit":
            self._take(SecretKey(self._pair.open(asked.pieces.get(1, b""), asked.pieces.get(0, b""))))
        elif self._key is None and asked.key is None:
            self._take(SecretKey())
        if asked.key not in (None, self.key.fingerprint):
            raise ValueError("this member has another key than the team's")
        if kind == "admit":
            return Exchange()
        sealed = {member: self._pair.seal(self.key.stored, public) for member, public in asked.pieces.items()}
        return Exchange(pieces=sealed, key=self.key.fingerprint)

    def _take(self, key: SecretKey) -> None:
        self._key = key
        self._save()
        self._say(f"The team's key has the fingerprint {key.fingerprint}. Every member should see the same.")

    def _save(self) -> None:
        key = None if self._key is None else self._key.stored.hex()
        content = {"format": FORMAT, "secret": self._secret.hex(), "key": key}
        write_json(self._path, content, private=True)
        sync_folder(self._path.parent)


class Encrypting:
    """Decrypts one method's messages and encrypts its replies. `open` comes before `seal` in each round."""

    def __init__(self, plan: Plan, rows: int, ring: KeyRing) -> None:
        self._plan = sharing_plan(plan)
        self._rows = rows
        self._ring = ring
        self._envelope = Envelope(self._plan)
        self._server = self._envelope.first_server

    def open(self, round: int, sent: Record) -> Record:
        """Returns the method's message for that round."""
        self._server = self._envelope.first_server
        if sent.sealed.numel():
            total = self._ring.key.decrypt(sent.sealed.numpy(force=True), self._envelope.size)
            self._server = as_if_reloaded(self._envelope.server_after(total, int(sent.round)))
        return self._plan.method.send(self._server, self._plan.server_context(round))

    def seal(self, reply: Record, down: Record, members: int) -> Record:
        vector = self._envelope.filled(self._server, down, reply, self._rows, max(members, self._plan.problem.clients))
        return Record(sealed=torch.from_numpy(self._ring.key.encrypt(vector)))
