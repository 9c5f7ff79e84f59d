"""Opens and serves the one HTTPS port of a coordinator or an edge."""

from __future__ import annotations

import asyncio.sslproto
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI

from tailorfed.errors import InputError
from tailorfed.network.credentials import Address
from tailorfed.network.protocol import VERSION, Health
from tailorfed.network.tls import Identity, fingerprint, self_signed_identity, supplied_identity

_EVERYWHERE = ("0.0.0.0", "::")
_OPEN_FILES = 65536
_TLS_BUFFER_BYTES = 2**15  # of each connection. asyncio's 256 kB would be 500 MB for a thousand members
_IDLE_SECONDS = 75  # longer than a client keeps a connection, so that the server is not the one to cut it


class Listening(NamedTuple):
    """The command line's options for a port."""

    listen: str
    public_url: str | None = None
    certificate: Path | None = None
    key: Path | None = None


@dataclass(frozen=True)
class Port:
    socket: socket.socket
    identity: Identity
    address: Address


def open_port(listening: Listening, tls: Path) -> Port:
    """Binds the port, with the operator's certificate or with one from the authority in the folder `tls`."""
    listen, public_url, certificate, key = listening
    host, port = _host_and_port(listen)
    if key and not certificate:
        raise InputError("--key is given without --certificate. Give both, or neither.")
    public_url = public_url and _checked_url(public_url)
    shown = socket.gethostname() if host in _EVERYWHERE else host
    names = [urlsplit(public_url or "").hostname or shown, shown, "localhost", "127.0.0.1", "::1"]
    identity = supplied_identity(certificate, key or certificate) if certificate else self_signed_identity(tls, names)
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Nothing can listen on {listen}: {error.strerror}. Choose another --listen.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; else small answers wait 40 ms
    host_in_url = f"[{shown}]" if ":" in shown else shown
    url = public_url or f"https://{host_in_url}:{bound.getsockname()[1]}"
    return Port(bound, identity, identity.address(url))


def _host_and_port(listen: str) -> tuple[str, int]:
    host, _, port = listen.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen {listen!r} cannot be read. Write HOST:PORT, as in 127.0.0.1:8443 or 0.0.0.0:8443.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        is_plain = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        is_plain = False
    if not is_plain or parts.scheme != "https" or parts.path or parts.query or parts.fragment or parts.username:
        raise InputError(f"--public-url cannot be {url!r}. Write it as in https://federation.example.org:8443.")
    return parts.geturl()


def add_health(app: FastAPI, anchor: str, earlier_anchors: Iterable[str] = ()) -> None:
    by_fingerprint = {fingerprint(pem): pem for pem in earlier_anchors}

    @app.get("/health", tags=["monitoring"], summary="Whether it is up, and the certificate that invitations pin")
    async def health(pinned: str = "") -> Health:
        """`pinned` is an invitation's fingerprint, which may be from before the certificate was renewed."""
        return Health(protocols=[VERSION], certificate=by_fingerprint.get(pinned, anchor))


def _allow_many_connections() -> None:
    """Raises the limit on open files. Each member holds two connections, and the usual limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


class _Server(uvicorn.Server):
    on_exit: Callable[[], None]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.on_exit()
        await super().shutdown(sockets)


def make_server(app: FastAPI, port: Port, on_exit: Callable[[], None]) -> uvicorn.Server:
    """Returns a server to start with `.run([port.socket])`. It calls `on_exit` before it waits for open requests."""
    _allow_many_connections()
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
    config = uvicorn.Config(
        app,
        ssl_certfile=port.identity.certificate,
        ssl_keyfile=port.identity.key,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
        loop="asyncio",
        http="httptools",
        ws="none",
        log_config=None,  # its errors take the form of ours
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,  # anyone can send those, and sign-in attempts are limited by address
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    server.on_exit = on_exit
    return server
