"""Finds who is asking, from a session's cookie or a bearer token, and holds each route to its role."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from tailorfed.network.coordinator.console.attempts import Attempts
from tailorfed.network.coordinator.records import accounts
from tailorfed.network.coordinator.records.accounts import Account, Role
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.credentials import hashed, new_secret
from tailorfed.network.guards import bearer, unauthorized

SESSION_SECONDS = 12 * 3600
CONSOLE_HEADER = "X-Tailorfed-Console"  # another site's page cannot add a header without our consent
_QUIET_SECONDS = 3600  # between entries of the audit log that would say the same
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox allow-downloads",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}
_Handler = TypeVar("_Handler", bound=Callable[..., Any])


@dataclass(frozen=True)
class Caller:
    account: Account
    actor: str  # as the audit log names it


class Authentication:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._attempts = Attempts(home)
        self._lock = threading.Lock()
        self._one_password = threading.Lock()  # argon2 takes 64 MB, and guesses at once must not pass the limit
        self._in_file = self._password_in_file()  # which writes the file of a new home
        self._logged: dict[tuple[str, ...], float] = {}

    def admit(self, request: Request, least: Role) -> Caller:
        """Returns who is asking. Raises 401 for a stranger, and 403 for an account whose role is below `least`."""
        caller = self._caller(request)
        if not caller.account.has_role(least):
            self._audit_sparingly(caller.actor, "was refused for its role", f"{request.method} {_route(request)}")
            name, role = caller.account.name, caller.account.role
            raise HTTPException(403, f"This needs the role {least}, and {name} has the role {role}. Ask an admin.")
        return caller

    def _caller(self, request: Request) -> Caller:
        if secret := bearer(request):
            refuse_other_sites(request, needs_header=False)
            caller = self._script(request, secret)
            self._audit_sparingly(caller.actor, "signed in")
            return caller
        if (account := self.signed_in(request)) is None:
            raise unauthorized("Sign in, or send a bearer token from `tailorfed user token`.")
        refuse_other_sites(request, needs_header=request.method != "GET")
        return Caller(account, _in_console(account, request))

    def _script(self, request: Request, secret: str) -> Caller:
        """A token cannot be guessed, so others' wrong passwords do not lock it out."""
        if held := accounts.holder_of_token(self._home, secret):
            account, label = held
            return Caller(account, f"{account.name} (token {label} at {_address(request)})")
        first_admin = accounts.account_with_password_file(self._home)
        is_right = first_admin is not None and accounts.is_password_of(self._home, first_admin, secret)
        self._attempts.judge(_address(request), is_right)
        if first_admin is None or not is_right:
            raise unauthorized("That token is wrong, expired or revoked. Make one with `tailorfed user token`.")
        return Caller(first_admin, f"{first_admin.name} (script at {_address(request)})")

    def signed_in(self, request: Request) -> Account | None:
        """Returns the account of the request's session, if it has one."""
        self._notice_new_password()
        token = request.cookies.get(_cookie_name(request), "")
        query = "SELECT accounts.*, proof FROM sessions JOIN accounts ON id = account WHERE token = ? AND expires > ?"
        row = self._home.execute(query, hashed(token), time.time()).fetchone()
        if row is None:
            return None
        account = Account(*row[:-1])
        return account if row["proof"] == self._proof(token, account) else None

    def check_password(self, request: Request, name: str, password: str) -> Account | None:
        """Returns the account if the password is its own. Raises 429 after too many wrong ones."""
        with self._one_password:
            account = accounts.find_account(self._home, name)
            is_allowed = self._attempts.allows(_address(request))
            is_right = is_allowed and accounts.is_password_of(self._home, account, password)
            self._attempts.judge(_address(request), is_right)
        return account if is_right else None

    def sign_in(self, request: Request, response: Response, name: str, password: str) -> None:
        self._notice_new_password()
        if (account := self.check_password(request, name, password)) is None:
            raise unauthorized("The name or the password is wrong.")
        token = new_secret()
        session = hashed(token), account.id, self._proof(token, account), time.time() + SESSION_SECONDS
        with self._home.transaction():
            self._home.execute("DELETE FROM sessions WHERE expires <= ?", time.time())
            self._home.execute("INSERT INTO sessions VALUES (?, ?, ?, ?)", *session)
            self._home.audit(_in_console(account, request), "signed in")
        response.set_cookie(_cookie_name(request), token, secure=True, httponly=True, samesite="strict")

    def sign_out(self, request: Request, response: Response) -> None:
        stored = hashed(request.cookies.get(_cookie_name(request), ""))
        if self._home.execute("DELETE FROM sessions WHERE token = ?", stored).rowcount:
            self._home.audit(request.state.actor, "signed out")
        response.delete_cookie(_cookie_name(request), secure=True, httponly=True, samesite="strict")

    def _proof(self, token: str, account: Account) -> str:
        """A session is bound to the password, so a change made while the coordinator is down ends it too."""
        return hashed(token + accounts.stored_password(self._home, account))

    def _password_in_file(self) -> str | None:
        first_admin = accounts.account_with_password_file(self._home)
        return None if first_admin is None else accounts.stored_password(self._home, first_admin)

    def _notice_new_password(self) -> None:
        with self._lock:
            if (password := self._password_in_file()) not in (None, self._in_file):
                self._home.execute(
                    "DELETE FROM sessions WHERE account IN (SELECT id FROM accounts WHERE password IS NULL)"
                )
                self._home.audit("coordinator", "found a new console password", detail="its sessions ended")
                self._in_file = password

    def _audit_sparingly(self, actor: str, action: str, detail: str = "") -> None:
        with self._lock:
            now = time.monotonic()
            self._logged = {entry: at for entry, at in self._logged.items() if now - at < _QUIET_SECONDS}
            if (actor, action, detail) not in self._logged:
                self._logged[actor, action, detail] = now
                self._home.audit(actor, action, detail=detail)


@cache
def authentication_of(home: Home) -> Authentication:
    """Returns the home's one `Authentication`, so that all routes share the limit on attempts."""
    return Authentication(home)


def needs(least: Role) -> Callable[[_Handler], _Handler]:
    """Opens a route of an `account_router` to this role and those above it. Put it below the route's decorator."""

    def marked(handler: _Handler) -> _Handler:
        vars(handler)["least_role"] = least
        return handler

    return marked


def account_router(home: Home, **options: Any) -> APIRouter:
    """Returns a router whose routes are for admins, unless they are marked with `needs`.

    A handler finds the caller in `request.state.account`, and its name for the audit log in `request.state.actor`.
    """

    def admit(request: Request) -> None:
        caller = authentication_of(home).admit(request, getattr(request.scope["endpoint"], "least_role", "admin"))
        request.state.account = caller.account
        request.state.actor = caller.actor

    return guarded_router(admit, **options)


def guarded_router(guard: Callable[[Request], None], **options: Any) -> APIRouter:
    """`guard` runs before a body is read, which a dependency does not."""

    class Guarded(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            answer = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                await run_in_threadpool(guard, request)
                response = await answer(request)
                for name, value in _HEADERS.items():
                    response.headers.setdefault(name, value)
                return response

            return guarded

    return APIRouter(route_class=Guarded, **options)


def refuse_other_sites(request: Request, *, needs_header: bool) -> None:
    """SameSite is not enough: it counts this host's other ports, and its sibling hosts, as the same site."""
    site = request.headers.get("sec-fetch-site")
    origin = request.headers.get("origin")
    is_own = site in ("same-origin", "none") if site else origin in (None, f"https://{request.headers.get('host')}")
    if not is_own:
        raise HTTPException(403, "The console takes no requests from another site's pages.")
    if needs_header and CONSOLE_HEADER not in request.headers:
        raise HTTPException(403, f"This request needs the header {CONSOLE_HEADER}, or a bearer token.")


def _cookie_name(request: Request) -> str:
    """Browsers keep one set of cookies for all of a host's ports, so the name tells the ports apart."""
    return f"__Host-tailorfed-{hashed(request.headers.get('host', ''))[:8]}"


def _in_console(account: Account, request: Request) -> str:
    return f"{account.name} (console at {_address(request)})"


def _route(request: Request) -> str:
    """Returns the route's pattern and not the path, of which a caller could make up any number."""
    return str(request.scope["route"].path)


def _address(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"
