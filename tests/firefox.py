"""Drives a headless Firefox over WebDriver BiDi, with real clicks and keys. Playwright needs a patched build."""

import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count

from federations import PATIENCE, until
from websockets.sync.client import connect

# Without names it can reach no other host, and the rest keeps it from trying.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}
ENTER = "\ue006"


@contextmanager
def start_firefox(program, folder):
    """Yields a `Tab`. Downloads go to `folder / "downloads"`."""
    profile = folder / "profile"
    profile.mkdir(parents=True)
    preferences = PREFERENCES | {"browser.download.dir": str(folder / "downloads")}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    log = folder / "firefox.log"
    environment = os.environ | {"HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        try:
            until(lambda: "BiDi listening on " in log.read_text(), log.read_text)
            address = log.read_text().partition("BiDi listening on ")[2].split()[0]
            with connect(f"{address}/session", proxy=None, max_size=None, open_timeout=PATIENCE) as socket:
                yield Tab(socket)
        finally:
            process.terminate()


class Tab:
    """Elements are named by XPath. `errors` has what the page's scripts threw or logged as an error."""

    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, count(1), []
        self.ask("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self.ask("session.subscribe", events=["log.entryAdded"])
        self.context = self.ask("browsingContext.create", type="tab")["context"]

    def ask(self, method, **parameters):
        asked = next(self._ids)
        self._socket.send(json.dumps({"id": asked, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != asked:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self.ask("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def _evaluate(self, expression):
        answer = self.ask("script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True)
        assert answer["type"] == "success", answer
        return answer["result"]

    def value(self, expression):
        return json.loads(self._evaluate(f"JSON.stringify({expression})")["value"])

    def find(self, xpath):
        """Waits until such an element can be seen and used, and scrolls to it."""
        expression = f"""(async () => {{
            const found = document.evaluate({json.dumps(xpath)}, document).iterateNext();
            if (!found?.checkVisibility() || found.disabled || found.ariaDisabled) return null;
            found.scrollIntoView({{ block: "center" }});
            // Firefox scrolls back to a field a moment after it was typed in, so wait until the page stands still.
            const before = found.getBoundingClientRect().top;
            for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
            return found.isConnected && found.getBoundingClientRect().top === before ? found : null;
        }})()"""
        return until(lambda: self._evaluate(expression).get("sharedId"), lambda: f"{xpath} in {self.text('//body')}")

    def text(self, xpath):
        return self.value(f"document.evaluate({json.dumps(f'string({xpath})')}, document).stringValue")

    def click(self, xpath, times=1):
        origin = {"type": "element", "element": {"sharedId": self.find(xpath)}}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")] * times
        self._perform("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses])

    def type(self, label, text):
        self.click(f"//*[@id=//label[.='{label}']/@for]")
        self._perform("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _perform(self, device, actions):
        self.ask(
            "input.performActions", context=self.context, actions=[{"type": device, "id": device, "actions": actions}]
        )
