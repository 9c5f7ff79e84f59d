import pytest
from argon2 import PasswordHasher
from consoles import Console
from federations import PATIENCE, Coordinator, write_sites
from playwright.sync_api import expect, sync_playwright
from support import visits

from tailorfed.network.coordinator.records import accounts


@pytest.fixture
def coordinator(tmp_path):
    running = Coordinator(tmp_path)
    yield running
    running.close()


@pytest.fixture
def console(tmp_path, monkeypatch):
    monkeypatch.setattr(accounts, "_hasher", PasswordHasher(time_cost=1, memory_cost=64))  # to be quick
    started = Console(tmp_path / "home")
    yield started
    started.close()


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    """The files of basel, bern and zurich, whose target is `readmitted`."""
    return write_sites(visits(), tmp_path_factory.mktemp("hospitals"))


@pytest.fixture(scope="module")
def browser(chromium):
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, coordinator):
    """Afterwards checks that it asked no other host, and logged nothing but the failed requests that a test causes."""
    context = browser.new_context(ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(1000 * PATIENCE)
    opened, trouble = context.new_page(), []
    opened.expected = ()

    def logged(message):
        if not (message.text.startswith("Failed to load") and any(text in message.text for text in opened.expected)):
            trouble.append(message.text)

    opened.on("console", logged)
    opened.on("pageerror", lambda error: trouble.append(str(error)))
    opened.on("request", lambda asked: asked.url.startswith(f"{coordinator.url}/") or trouble.append(asked.url))
    yield opened
    context.close()
    assert trouble == []
