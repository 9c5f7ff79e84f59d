"""Limits the body of every request, and answers errors as JSON."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailorfed.errors import InputError

MOST_BODY_BYTES = 64 * 2**10  # unless a route allows more, once it knows who is asking
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
# Newer releases of FastAPI report requests to OpenTelemetry wherever the environment sets that up.
_NO_TELEMETRY: dict[str, Any] = {"telemetry": dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)}
_CLOSE = {"Connection": "close"}  # or the server would go on reading what it has refused


def allow_body(request: Request, most_bytes: int) -> None:
    """Sets the limit on this request's body. Call it once the sender is known."""
    request.scope["most_bytes"] = most_bytes


def bearer(request: Request) -> str:
    """Returns the request's bearer token, or an empty string."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def unauthorized(reason: str) -> HTTPException:
    return HTTPException(401, reason, {"WWW-Authenticate": "Bearer"} | _CLOSE)


class _Guard:
    def __init__(self, app: ASGIApp, count: Callable[[int], None]) -> None:
        self._app = app
        self._count = count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        announced = int(dict(scope["headers"]).get(b"content-length", 0))
        received = 0

        def check() -> None:
            if max(announced, received) > (most := scope.get("most_bytes", MOST_BODY_BYTES)):
                raise HTTPException(413, f"The body is too large: this request takes at most {most:,} bytes.", _CLOSE)

        async def limited() -> Message:
            nonlocal received
            check()
            message = await receive()
            received += len(message.get("body", b""))
            check()
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                present = dict(message["headers"])
                message["headers"] = [*message["headers"], *(pair for pair in _HEADERS if pair[0] not in present)]
                self._count(message["status"])
            await send(message)

        return await self._app(scope, limited, marked)


def guarded_app(count: Callable[[int], None] = lambda status: None, **about: Any) -> FastAPI:
    """Returns an app with the guards. FastAPI's doc pages are off: they need no credential and load outside scripts."""
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None, redirect_slashes=False, **_NO_TELEMETRY | about)
    app.add_middleware(_Guard, count=count)

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": _encodable(str(error))}, getattr(error, "status", 400))

    @app.exception_handler(RequestValidationError)
    async def refuse_unread(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]  # without its input, which may be a password
        place = ".".join(map(str, problem["loc"]))[:200]
        return JSONResponse({"detail": _encodable(f"The request cannot be read at {place}: {problem['msg']}.")}, 400)

    @app.exception_handler(ClientDisconnect)
    async def forget(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    return app


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
