"""Steps that the tests of the console take in Chromium."""

import shlex

from playwright.sync_api import expect

from tailorfed.network.coordinator.admin.new_team import create_team
from tailorfed.network.credentials import secret_in
from tailorfed.network.task import TeamRequest


def sign_in(page, coordinator):
    page.get_by_label("Password").fill(secret_in(coordinator.home.password))
    page.keyboard.press("Enter")


def open_team(page, coordinator, **request):
    create_team(coordinator.home, TeamRequest(name="team", data={"target": "readmitted"}, **request), "a test")
    page.goto(f"{coordinator.url}/#/teams/1")
    sign_in(page, coordinator)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_name(page, name, button):
    """Several pages have a field called Name, so the button tells that the right one has come."""
    page.get_by_role("button", name=button, exact=True).wait_for()
    page.get_by_label("Name", exact=True).fill(name)
    press(page, button)


def invite(page, name):
    """The command that the page shows, as a shell would read it."""
    submit_name(page, name, "Make an invitation")
    card = page.get_by_role("group", name=f"Invitation for {name}")
    card.get_by_role("button", name="Copy the command").click()
    expect(card).to_contain_text("Command copied.")
    command = page.evaluate("navigator.clipboard.readText()")
    assert command == card.locator("pre").text_content()
    return shlex.split(command)


def rows(page, table):
    return page.get_by_role("table", name=table).locator("tbody tr")
