"""The command `tailorfed serve`."""

import hmac
import logging
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tailorfed.network.coordinator.console import console_router
from tailorfed.network.coordinator.records.accounts import account_with_password_file
from tailorfed.network.coordinator.records.audit import check_log
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.server.last_models import last_models_router
from tailorfed.network.coordinator.server.member_routes import member_router
from tailorfed.network.coordinator.server.monitoring import Counters
from tailorfed.network.coordinator.server.rollback import rollback_router
from tailorfed.network.coordinator.server.supervisor import Supervisor
from tailorfed.network.credentials import hashed, secret_in
from tailorfed.network.guards import bearer, guarded_app, unauthorized
from tailorfed.network.listening import Listening, add_health, make_server, open_port
from tailorfed.network.protocol import VERSION
from tailorfed.network.tls import remember_anchor
from tailorfed.store.files import exclusive


def make_app(home: Home, supervisor: Supervisor, anchor: str) -> FastAPI:
    counters = Counters(home)
    app = guarded_app(
        lambda status: counters.requests.labels(status).inc(),
        title="tailorfed coordinator",
        version=f"{version('tailorfed')}, protocol {VERSION}",
        description="Every route but /health and /sign-in takes a credential, as `Authorization: Bearer ...`.",
    )
    app.include_router(member_router(home, supervisor, counters))
    app.include_router(console_router(home))
    app.include_router(rollback_router(home))
    app.include_router(last_models_router(home))
    add_health(app, anchor, remember_anchor(home.tls, anchor))

    @app.get("/metrics", tags=["monitoring"], summary="For Prometheus, with the token in the home's metrics-token")
    def metrics(request: Request) -> Response:
        if not hmac.compare_digest(hashed(bearer(request)), hashed(secret_in(home.metrics_token))):
            raise unauthorized("This needs the token in the coordinator's file metrics-token.")
        return Response(generate_latest(counters.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def serve(path: Path, listening: Listening, say: Callable[[str], None]) -> None:
    """Serves the home until Ctrl-C or a signal to end. Nothing is lost however it ends."""
    home = Home(path, create=True)
    with exclusive(home.path / ".lock", f"Another coordinator is serving {home.path}. Stop it, or use another home."):
        port = open_port(listening, home.tls)
        secret_in(home.metrics_token)
        home.record_address(port.address)
        home.audit("coordinator", "started", detail=port.address.url)
        logging.basicConfig(format="%(asctime)s %(message)s")
        supervisor = Supervisor(home)
        server = make_server(make_app(home, supervisor, port.identity.anchor), port, supervisor.close)
        watcher = threading.Thread(target=supervisor.run, daemon=True)
        watcher.start()
        say(f"The coordinator and its console are at {port.address.url}")
        if first_admin := account_with_password_file(home):
            say(f"The password of the account {first_admin.name} is in {home.password}")
        checked = check_log(home)
        if checked.fault:
            say(f"The audit log has been tampered with. {checked.fault}")
        else:
            say(f"The audit log's seal is {checked.seal}")
        try:
            server.run([port.socket])
        finally:
            supervisor.close()
            watcher.join()
            home.pulse.unlink(missing_ok=True)
