"""The accounts of the console and the admin API: their roles, their passwords, and their tokens for scripts."""

from __future__ import annotations

import hmac
import re
import secrets
import time
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from tailorfed.errors import InputError, did_you_mean
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.credentials import hashed, new_secret, secret_in

Role = Literal["viewer", "organizer", "admin"]  # each may do all that those before it may
FIRST_ADMIN = "admin"
SHORTEST_PASSWORD = 12
_LONGEST_PASSWORD = 1000
_MOST_DAYS = 3650
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,63}")  # so that no name can pass for another in the audit log
_hasher = PasswordHasher()


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    role: Role
    password: str | None = field(repr=False)  # its argon2 hash; None while the first admin's is in the home's file
    created: float

    def has_role(self, least: Role) -> bool:
        roles = get_args(Role)
        return roles.index(self.role) >= roles.index(least)


def all_accounts(home: Home) -> list[Account]:
    return [Account(*row) for row in home.execute("SELECT * FROM accounts ORDER BY name")]


def find_account(home: Home, name: str) -> Account | None:
    if not _NAME.fullmatch(name.strip()):
        return None
    row = home.execute("SELECT * FROM accounts WHERE name = ?", name.strip()).fetchone()
    return None if row is None else Account(*row)


def account_named(home: Home, name: str) -> Account:
    if (account := find_account(home, name)) is None:
        mend = did_you_mean(name, [account.name for account in all_accounts(home)])
        raise NotFoundError(f"There is no account {name[:100]!r}. {mend}")
    return account


def describe_account(home: Home, account: Account) -> dict[str, Any]:
    """Returns what `user list --json` prints, which has no secret."""
    query = "SELECT label, created, expires FROM tokens WHERE account = ? ORDER BY label"
    tokens = [dict(row) for row in home.execute(query, account.id)]
    return {"name": account.name, "role": account.role, "created": account.created, "tokens": tokens}


def new_password() -> str:
    return "-".join(secrets.token_hex(3) for _ in range(4))


def add_account(home: Home, name: str, role: Role, password: str, actor: str) -> Account:
    name = _checked_name(name, "An account's name")
    password_hash = _hash_of(password)
    with home.transaction():
        if existing := find_account(home, name):
            raise InputError(f"There is an account {existing.name!r} already. Choose another name.")
        statement = "INSERT INTO accounts (name, role, password, created) VALUES (?, ?, ?, ?)"
        home.execute(statement, name, role, password_hash, time.time())
        home.audit(actor, "added an account", detail=f"{name}, as {role}")
        return account_named(home, name)


def remove_account(home: Home, account: Account, actor: str) -> None:
    """Ends the account with its sessions and tokens. Its entries stay in the audit log."""
    with home.transaction():
        _keep_an_admin(home, account)
        home.execute("DELETE FROM sessions WHERE account = ?", account.id)
        home.execute("DELETE FROM tokens WHERE account = ?", account.id)
        home.execute("DELETE FROM accounts WHERE id = ?", account.id)
        home.audit(actor, "removed an account", detail=account.name)
    _delete_password_file(home, account)


def set_role(home: Home, account: Account, role: Role, actor: str) -> None:
    """Changes the role, at once for the account's sessions and tokens too."""
    with home.transaction():
        if role != "admin":
            _keep_an_admin(home, account)
        home.execute("UPDATE accounts SET role = ? WHERE id = ?", role, account.id)
        home.audit(actor, "changed a role", detail=f"{account.name}, from {account.role} to {role}")


def set_password(home: Home, account: Account, password: str, actor: str, *, keeps_tokens: bool = False) -> None:
    """Ends the account's sessions. Its tokens end too by default, since whoever had the password could make some."""
    password_hash = _hash_of(password)
    with home.transaction():
        home.execute("UPDATE accounts SET password = ? WHERE id = ?", password_hash, account.id)
        home.execute("DELETE FROM sessions WHERE account = ?", account.id)
        if not keeps_tokens:
            home.execute("DELETE FROM tokens WHERE account = ?", account.id)
        home.audit(actor, "set a new password", detail=account.name)
    _delete_password_file(home, account)


def stored_password(home: Home, account: Account) -> str:
    """Returns the password's hash, or the text of the first admin's file. It changes whenever the password does."""
    return account.password or secret_in(home.password)


def is_password_of(home: Home, account: Account | None, given: str) -> bool:
    """Checks a password. It takes as long without an account, so that the time does not tell which names exist."""
    if account is not None and account.password is None:
        return hmac.compare_digest(hashed(given.strip()), hashed(secret_in(home.password)))
    try:
        return _hasher.verify((account and account.password) or _hash_of_nobody(), _encoded(given))
    except VerifyMismatchError:
        return False


def account_with_password_file(home: Home) -> Account | None:
    """Returns the first admin, as long as its password is the one in the home's file."""
    account = find_account(home, FIRST_ADMIN)
    return account if account and account.password is None else None


def add_token(home: Home, account: Account, label: str, days: float | None, actor: str) -> str:
    """Returns a new token, with which a script acts as the account. Only its hash is kept."""
    label = _checked_name(label, "A token's label")
    if days is not None and not 0 < days <= _MOST_DAYS:
        raise InputError(f"A token lasts more than 0 and at most {_MOST_DAYS:,} days, not {days:g}.")
    token = new_secret()
    now = time.time()
    with home.transaction():
        if home.execute("SELECT 1 FROM tokens WHERE account = ? AND label = ?", account.id, label).fetchone():
            raise InputError(f"{account.name} has a token {label!r} already. Revoke it, or choose another label.")
        expires = None if days is None else now + 86400 * days
        home.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", hashed(token), account.id, label, now, expires)
        home.audit(actor, "made a token", detail=f"{label}, for {account.name}")
    return token


def revoke_token(home: Home, account: Account, label: str, actor: str) -> None:
    with home.transaction():
        labels = [token["label"] for token in describe_account(home, account)["tokens"]]
        if label not in labels:
            raise NotFoundError(f"{account.name} has no token {label[:100]!r}. {did_you_mean(label, labels)}")
        home.execute("DELETE FROM tokens WHERE account = ? AND label = ?", account.id, label)
        home.audit(actor, "revoked a token", detail=f"{label}, of {account.name}")


def holder_of_token(home: Home, token: str) -> tuple[Account, str] | None:
    """Returns the account and the label of a token that has not expired."""
    query = """
        SELECT accounts.*, label FROM tokens JOIN accounts ON accounts.id = account
        WHERE token = ? AND (expires IS NULL OR expires > ?)
    """
    row = home.execute(query, hashed(token), time.time()).fetchone()
    return None if row is None else (Account(*row[:-1]), row["label"])


def _checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name.strip()):
        raise InputError(
            f"{what} cannot be {name[:100]!r}. Use up to 64 of A to Z, digits and . _ @ + -, from a letter or digit on."
        )
    return name.strip()


def _keep_an_admin(home: Home, leaving: Account) -> None:
    if not any(other.role == "admin" and other.id != leaving.id for other in all_accounts(home)):
        raise InputError(f"{leaving.name} is the only admin. Add another first.")


def _delete_password_file(home: Home, account: Account) -> None:
    if account.password is None:
        home.password.unlink(missing_ok=True)


def _hash_of(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password.strip()) <= _LONGEST_PASSWORD:
        raise InputError(f"A password needs {SHORTEST_PASSWORD} to {_LONGEST_PASSWORD:,} characters.")
    return _hasher.hash(_encoded(password))


@cache
def _hash_of_nobody() -> str:
    return _hasher.hash(new_secret())


def _encoded(password: str) -> bytes:
    """Keyboards compose a letter such as ü in different ways, and a pasted password often ends in a space."""
    return unicodedata.normalize("NFKC", password.strip()).encode(errors="backslashreplace")
