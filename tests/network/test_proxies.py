"""Members behind a real nginx, and behind a SOCKS proxy."""

import os
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
import torch
from certificates import Certificate, write_roots
from federations import Coordinator, assert_same_models, free_port, until
from moments import coordinator_dies_after, set_environment
from proxies import Nginx, socks_proxy

import tailorfed
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError
from tailorfed.network.credentials import Address, Invitation
from tailorfed.network.link import Link, RefusedError, fetch_anchor
from tailorfed.network.payloads import Payload
from tailorfed.network.protocol import PAYLOAD_TYPE
from tailorfed.network.tls import fingerprint


@pytest.mark.long
def test_members_behind_nginx_with_gzip_train_across_a_renewal_under_another_intermediate(nginx, tmp_path, hospitals):
    root = Certificate("root")
    chain = Certificate("R10", root).issue().write_chain(tmp_path / "chain.pem")
    trusting_root = partial(set_environment, SSL_CERT_FILE=write_roots(tmp_path / "roots.pem", root))
    port = free_port()
    with Nginx(nginx, tmp_path / "nginx", chain, port) as proxy:
        serving = ["--certificate", chain, "--public-url", f"localhost:{proxy.port}"]
        dying = partial(coordinator_dies_after, [2], tmp_path)
        with closing(Coordinator(tmp_path, *serving, port=port, prelude=dying)) as coordinator:
            model = "mlp:300,300"  # so large that its orders go through a file
            options = ["--model", model, "--method", "fedper", "--no-baselines", "--rounds", 4, "--lr", 0.1]
            coordinator.team("create", "t", "--target", "readmitted", *options, "--quorum", 1)
            joined = {name: coordinator.join("t", name, own, prelude=trusting_root) for name, own in hospitals.items()}
            until(lambda: all(coordinator.member("t", name)["joined"] for name in joined), coordinator.outputs)
            unused = Invitation.parse(coordinator.invite("t", "chur"))
            coordinator.start("t")
            until(lambda: not coordinator.server.is_running, coordinator.outputs)

            Certificate("R11", root).issue().write_chain(chain)
            proxy.restart()
            coordinator.restart()
            results = coordinator.finish("t", joined)
            assert coordinator.home.address().fingerprint != unused.address.fingerprint
            assert fingerprint(fetch_anchor(unused.address, pytest.fail)) == unused.address.fingerprint
        answers = {line.split(maxsplit=3)[3] for line in proxy.requests if line.split()[2] == "200"}
    assert answers == {f"{PAYLOAD_TYPE} gzip", "application/json gzip"}
    data = tailorfed.load(hospitals["bern"].parent, target="readmitted")
    same = {"model": model, "baselines": False, "rounds": 4, "lr": 0.1, "executor": "reference", "quiet": True}
    assert_same_models(results, tailorfed.run(data, "fedper", **same))


def test_an_upload_over_the_limit_of_nginx_is_refused_with_the_mend(nginx, tmp_path):
    issuer = Certificate("R10", Certificate("root"))
    chain = issuer.issue().write_chain(tmp_path / "chain.pem")
    payload = Payload("{}", Record(weights=torch.zeros(2**22)))
    with Nginx(nginx, tmp_path / "nginx", chain, free_port(), most_upload="1m") as proxy:
        address = Address(f"https://localhost:{proxy.port}", fingerprint(issuer.pem), True)
        message = f"{payload.size:,} bytes as too large.*client_max_body_size"
        with Link(address, issuer.pem, "secret", pytest.fail) as link, pytest.raises(RefusedError, match=message):
            link.answer("1", payload)


@pytest.fixture
def without_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.usefixtures("without_proxies")
def test_a_socks_proxy_is_followed(coordinator, monkeypatch):
    address = replace(coordinator.home.address(), url="https://coordinator.invalid")  # only the proxy knows that name
    with socks_proxy(coordinator.port) as (proxy, hosts):
        monkeypatch.setenv("ALL_PROXY", proxy)
        assert fetch_anchor(address, pytest.fail) == (coordinator.home.tls / "authority.pem").read_text()
    assert hosts == ["coordinator.invalid"]


@pytest.mark.usefixtures("without_proxies")
def test_a_proxy_that_refuses_or_cannot_be_used_is_named(monkeypatch):
    root = Certificate("root")
    address = Address("https://coordinator.invalid", fingerprint(root.pem))
    with socks_proxy(None) as (proxy, _):
        monkeypatch.setenv("ALL_PROXY", proxy)
        with Link(address, root.pem, "", print) as link, pytest.raises(ConnectionError, match="proxy does not connect"):
            link.send_once("GET", "/health")
        monkeypatch.setenv("ALL_PROXY", proxy.replace("socks5://", "socks4://me:secret@"))
        with pytest.raises(InputError, match="socks5://HOST:PORT") as refused:
            Link(address, root.pem, "", print)
    assert "secret" not in str(refused.value)
