"""The routes that only a browser uses: the sign-in page, the console's page, its files and its figures."""

import base64
import gzip
import hashlib
from functools import cache
from importlib import resources
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from tailorfed.network.coordinator.console.authentication import (
    account_router,
    authentication_of,
    guarded_router,
    needs,
    refuse_other_sites,
)
from tailorfed.network.coordinator.records.accounts import FIRST_ADMIN
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.teams import team_by_id

_KINDS = {"js": "text/javascript", "css": "text/css"}
_OWN = resources.files(__package__) / "assets"
_ASSETS = {file.name: file for file in _OWN.iterdir() if file.name.rpartition(".")[2] in _KINDS}
_BORROWED = {
    "report.css": ("tailorfed.report", "assets/report.css"),
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
}


def sign_in_router(home: Home) -> APIRouter:
    router = guarded_router(_from_sign_in_page, include_in_schema=False)

    @router.get("/sign-in")
    def sign_in_page() -> Response:
        """Returns the sign-in page. It loads no other file, since those need a credential."""
        page = (_OWN / "sign-in.html").read_text(encoding="utf-8")
        style, script = (
            _source(page.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]) for tag in ("style", "script")
        )
        return HTMLResponse(page, headers=_policy(script, style))

    @router.post("/sign-in")
    def sign_in(request: Request, password: Annotated[str, Body()], name: Annotated[str, Body()] = "") -> Response:
        response = Response(status_code=204)
        authentication_of(home).sign_in(request, response, name.strip() or FIRST_ADMIN, password)
        return response

    @router.get("/")
    def page(request: Request) -> Response:
        """Returns the console's page. It holds no data, so a link from anywhere may lead to it."""
        if authentication_of(home).signed_in(request) is None:
            raise HTTPException(303, "Sign in first.", {"Location": "/sign-in"})
        # Plotly writes styles of its own into the page. They can load nothing.
        return HTMLResponse((_OWN / "console.html").read_bytes(), headers=_policy("'self'", "'self' 'unsafe-inline'"))

    return router


def pages_router(home: Home) -> APIRouter:
    router = account_router(home, include_in_schema=False)

    @router.get("/openapi.json")
    @needs("viewer")
    def description(request: Request) -> dict[str, Any]:
        schemes = {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}}
        described = request.app.openapi()
        return described | {"components": described["components"] | schemes, "security": [{"bearer": []}]}

    @router.post("/sign-out")
    @needs("viewer")
    def sign_out(request: Request) -> Response:
        response = Response(status_code=204)
        authentication_of(home).sign_out(request, response)
        return response

    @router.get("/console/assets/{name}")
    @needs("viewer")
    def asset(name: str, request: Request) -> Response:
        if name not in _ASSETS and name not in _BORROWED:
            raise NotFoundError("The console has no such file.")
        plain, packed, tag = _asset(name)
        headers = {"ETag": tag, "Cache-Control": "private, no-cache", "Vary": "Accept-Encoding"}
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        kind = _KINDS[name.rpartition(".")[2]]
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(packed, media_type=kind, headers=headers | {"Content-Encoding": "gzip"})
        return Response(plain, media_type=kind, headers=headers)

    @router.get("/console/choices")
    @needs("organizer")
    def choices() -> dict[str, Any]:
        from tailorfed.network.coordinator.console.choices import task_choices

        return task_choices()

    @router.get("/console/request/{team}")
    @needs("organizer")
    def latest_request(team: int) -> dict[str, Any]:
        from tailorfed.network.coordinator.console.choices import last_choices

        return last_choices(home, team_by_id(home, team))

    @router.get("/console/figures/{team}")
    @needs("viewer")
    def figures(team: int, mapped: str = "") -> Response:
        from tailorfed.network.coordinator.console.figures import team_figures

        return JSONResponse(team_figures(home, team_by_id(home, team), mapped))

    return router


def _from_sign_in_page(request: Request) -> None:
    if request.method != "GET":
        refuse_other_sites(request, needs_header=True)


@cache
def _asset(name: str) -> tuple[bytes, bytes, str]:
    file = _ASSETS.get(name) or resources.files(_BORROWED[name][0]) / _BORROWED[name][1]
    content = file.read_bytes()
    return content, gzip.compress(content, compresslevel=4), f'W/"{hashlib.sha256(content).hexdigest()[:24]}"'


def _source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _policy(scripts: str, styles: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": f"default-src 'none'; script-src {scripts}; style-src {styles}; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    }
