"""Who may use the console and the admin API: a session's cookie, or the password as a bearer token."""

from __future__ import annotations

import hmac
import threading
import time
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from tailorfed.network.coordinator.console.attempts import Attempts
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.credentials import hashed, new_secret, secret_in
from tailorfed.network.guards import bearer, unauthorized

SESSION_SECONDS = 12 * 3600
CONSOLE_HEADER = "X-Tailorfed-Console"  # another site's page cannot add a header without our consent
_SCRIPT_QUIET_SECONDS = 3600
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox allow-downloads",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


class Authentication:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._attempts = Attempts(home)
        self._lock = threading.Lock()
        self._known = secret_in(home.password)
        self._scripts: dict[str, float] = {}  # when each address last got an entry in the log

    def admit(self, request: Request) -> str:
        """Authenticates a request, and returns the name under which the audit log shows what it does."""
        if secret := bearer(request):
            refuse_other_sites(request, needs_header=False)
            self._check(request, secret)
            self._note_script(_address(request))
            return f"script at {_address(request)}"
        if not self.has_session(request):
            raise unauthorized("Sign in, or send the console's password as a bearer token.")
        refuse_other_sites(request, needs_header=request.method != "GET")
        return f"console at {_address(request)}"

    def has_session(self, request: Request) -> bool:
        token = request.cookies.get(_cookie_name(request))
        statement = "SELECT 1 FROM sessions WHERE token = ? AND expires > ?"
        return bool(token and self._home.execute(statement, self._stored(token), time.time()).fetchone())

    def sign_in(self, request: Request, response: Response, password: str) -> None:
        token = new_secret()
        stored = hashed(token + self._check(request, password))
        with self._home.transaction():
            self._home.execute("DELETE FROM sessions WHERE expires <= ?", time.time())
            self._home.execute("INSERT INTO sessions VALUES (?, ?)", stored, time.time() + SESSION_SECONDS)
            self._home.audit(f"console at {_address(request)}", "signed in")
        response.set_cookie(_cookie_name(request), token, secure=True, httponly=True, samesite="strict")

    def sign_out(self, request: Request, response: Response) -> None:
        stored = self._stored(request.cookies.get(_cookie_name(request), ""))
        if self._home.execute("DELETE FROM sessions WHERE token = ?", stored).rowcount:
            self._home.audit(f"console at {_address(request)}", "signed out")
        response.delete_cookie(_cookie_name(request), secure=True, httponly=True, samesite="strict")

    def _stored(self, token: str) -> str:
        """A session is bound to the password, so a change made while the coordinator is down ends sessions too."""
        return hashed(token + self._password())

    def _password(self) -> str:
        with self._lock:
            if (password := secret_in(self._home.password)) != self._known:
                self._home.execute("DELETE FROM sessions")
                self._home.audit("coordinator", "found a new console password", detail="all sessions ended")
                self._known = password
            return password

    def _check(self, request: Request, given: str) -> str:
        password = self._password()
        is_right = bool(password) and hmac.compare_digest(hashed(given.strip()), hashed(password))
        self._attempts.judge(_address(request), is_right)
        if not is_right:
            raise unauthorized("That is not the console's password.")
        return password

    def _note_script(self, address: str) -> None:
        with self._lock:
            now = time.monotonic()
            self._scripts = {known: at for known, at in self._scripts.items() if now - at < _SCRIPT_QUIET_SECONDS}
            if address not in self._scripts:
                self._scripts[address] = now
                self._home.audit(f"script at {address}", "signed in")


@cache
def authentication_of(home: Home) -> Authentication:
    """Returns the home's one `Authentication`, so that all routes share the limit on attempts."""
    return Authentication(home)


def require_admin(home: Home) -> Callable[[Request], str]:
    """A FastAPI dependency, whose value is the actor for the audit log."""
    return authentication_of(home).admit


def guarded_router(guard: Callable[[Request], object], **options: Any) -> APIRouter:
    """`guard` runs before a body is read, which a dependency does not. Its value is `request.state.actor`."""

    class Guarded(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            answer = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                request.state.actor = await run_in_threadpool(guard, request)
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
        raise HTTPException(403, f"This request needs the header {CONSOLE_HEADER}, or the password as a bearer token.")


def _cookie_name(request: Request) -> str:
    """Browsers keep one set of cookies for all of a host's ports, so the name tells the ports apart."""
    return f"__Host-tailorfed-{hashed(request.headers.get('host', ''))[:8]}"


def _address(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"
