"""A coordinator's real server in a thread of the test's process, for tests that train nothing."""

import threading

import httpx

from tailorfed.network.coordinator.console.authentication import CONSOLE_HEADER
from tailorfed.network.coordinator.records import accounts
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.server.app import make_app
from tailorfed.network.coordinator.server.supervisor import Supervisor
from tailorfed.network.credentials import secret_in
from tailorfed.network.listening import Listening, make_server, open_port
from tailorfed.network.tls import trusting

OWN = {CONSOLE_HEADER: "1"}
TEAM = {"name": "<b>x</b>", "data": {"target": "y"}, "methods": ["fedavg"]}
PASSWORD = "correct horse battery"


class Console:
    def __init__(self, path):
        self.home = Home(path, create=True)
        port = open_port(Listening("127.0.0.1:0", None, None, None), self.home.tls)
        self.home.record_address(port.address)
        self.app = make_app(self.home, Supervisor(self.home), port.identity.anchor)
        self.url, self.password, self._clients = port.address.url, secret_in(self.home.password), []
        self._trust = trusting(port.identity.anchor, check_name=False)
        self._server = make_server(self.app, port, lambda: None)
        self._thread = threading.Thread(target=self._server.run, args=([port.socket],))
        self._thread.start()

    def client(self, **options):
        self._clients.append(
            httpx.Client(base_url=self.url, verify=self._trust, trust_env=False, timeout=60, **options)
        )
        return self._clients[-1]

    def script(self, secret=None):
        return self.client(headers={"Authorization": f"Bearer {secret or self.password}"})

    def signed_in(self, name=None, password=None, **options):
        client = self.client(**options)
        assert sign_in(client, password or (PASSWORD if name else self.password), name=name).status_code == 204
        return client

    def add(self, name, role):
        """Adds an account with the password `PASSWORD`, and returns a token of it."""
        account = accounts.add_account(self.home, name, role, PASSWORD, "a test")
        return accounts.add_token(self.home, account, "test", None, "a test")

    def close(self):
        for client in self._clients:
            client.close()
        self._server.should_exit = True
        self._thread.join()


def sign_in(client, password, headers=OWN, name=None):
    return client.post("/sign-in", json={"password": password} | ({"name": name} if name else {}), headers=headers)
