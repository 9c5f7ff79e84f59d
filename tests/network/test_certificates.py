"""Which renewed certificates a member follows, against a real TLS server."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from certificates import Certificate, write_roots

from tailorfed.errors import InputError
from tailorfed.network.link import CertificateError
from tailorfed.network.membership import read_membership
from tailorfed.network.tls import fingerprint, supplied_identity

MEMBER_OF_FORMAT_1 = Path(__file__).parents[1] / "fixtures/team-format-1/members/1-6265726e/member.json"
ROOTS = {name: Certificate(name) for name in ("public", "other public", "private", "inspecting proxy", "unknown")}


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Has a member of format 1, which pinned an intermediate, ask a server. Returns the credentials that arrived."""
    public = write_roots(tmp_path / "mozilla.pem", ROOTS["public"], ROOTS["other public"])
    monkeypatch.setattr("certifi.where", lambda: public)
    monkeypatch.setenv("SSL_CERT_FILE", write_roots(tmp_path / "own.pem", ROOTS["private"], ROOTS["inspecting proxy"]))
    arrived = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            arrived.append(self.headers["Authorization"])
            self.send_response_only(204)
            self.end_headers()

    def ask(pinned, served):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(served.write_chain(tmp_path / "chain.pem"))
        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            url = f"https://localhost:{server.server_port}"
            address = {"url": url, "fingerprint": fingerprint(pinned.pem), "check_name": True}
            changes = {"address": address, "anchor": pinned.pem, "credential": "c0ffee"}
            (tmp_path / "member.json").write_text(json.dumps(json.loads(MEMBER_OF_FORMAT_1.read_text()) | changes))
            try:
                with read_membership(tmp_path / "member.json").link(pytest.fail) as link:  # it would say "Trying again"
                    link.send("GET", "/health")
            finally:
                server.shutdown()
        return arrived

    ask.arrived = arrived
    return ask


def intermediate(root, name="R10", **options):
    return Certificate(name, ROOTS[root], **options)


@pytest.mark.parametrize(("before", "after"), [("public",) * 2, ("public", "other public"), ("private",) * 2])
def test_a_renewal_under_another_intermediate_is_followed(ask, before, after):
    pinned = intermediate(before, days=(-900, -1))  # it has expired since
    assert ask(pinned, intermediate(after, "R11").issue()) == ["Bearer c0ffee"]


def test_the_pinned_intermediate_needs_no_known_root(ask):
    pinned = intermediate("unknown")
    assert ask(pinned, pinned.issue()) == ["Bearer c0ffee"]


@pytest.mark.parametrize(
    ("before", "after", "host"),
    [
        ("public", "inspecting proxy", "localhost"),
        ("private", "inspecting proxy", "localhost"),
        ("private", "public", "localhost"),
        ("unknown", "unknown", "localhost"),
        ("public", "public", "elsewhere.example"),
    ],
)
def test_any_other_certificate_is_an_error_at_once_and_gets_no_credential(ask, before, after, host):
    with pytest.raises(CertificateError, match=r"fails verification.*new invitation"):
        ask(intermediate(before), intermediate(after, "R11").issue(host))
    assert ask.arrived == []


@pytest.mark.parametrize(("days", "words"), [((-90, -1), "expired on"), ((2, 90), "is not valid until")])
def test_a_certificate_that_is_not_valid_now_is_named_on_both_sides(ask, tmp_path, days, words):
    pinned = intermediate("public")
    with pytest.raises(CertificateError, match=r"is not valid now.*clock says"):
        ask(pinned, pinned.issue(days=days))
    with pytest.raises(InputError, match=words):
        supplied_identity(tmp_path / "chain.pem", tmp_path / "chain.pem")
